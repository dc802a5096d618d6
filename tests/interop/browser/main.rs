//! The status page in a real browser.

#[path = "../../support/mod.rs"]
mod support;

use std::process::Command;

use support::{Monitored, SAMPLE_FLOW, failing_flow};

/// The page's `body` without its script, once it has refreshed a few times.
fn rendered(watched: &Monitored) -> String {
    let profile = tempfile::tempdir().unwrap();
    let output = Command::new("timeout")
        .args(["120", "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"])
        .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args([
            "--enable-logging=stderr",
            "--window-size=1280,900",
            "--virtual-time-budget=4000",
            "--dump-dom",
        ])
        .arg(format!("http://127.0.0.1:{}/", watched.port))
        .output()
        .unwrap();
    let (page, log) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{log}");
    assert!(!log.contains(":CONSOLE"), "the page has errors, or breaks its own policy:\n{log}");
    page[page.find("<body").unwrap()..page.find("<script").unwrap()].to_owned()
}

#[track_caller]
fn assert_shows(page: &str, parts: &[&str]) {
    for part in parts {
        assert!(page.contains(part), "no {part} in:\n{page}");
    }
}

#[test]
fn it_draws_the_flow_and_its_fill() {
    let page = rendered(&Monitored::start_sample(&format!(
        "{SAMPLE_FLOW}
        a1.sources = r1 load
        a1.sources.load.type = stress
        a1.sources.load.maxEventsPerSecond = 2000
        a1.sources.load.channels = c1"
    )));
    assert_shows(
        &page,
        &[">Healthy<", "25% of 360", "width: 25%", "Filtered: interceptor", r#""trouble" hidden"#],
    );
    assert_eq!((page.matches("<article").count(), page.matches("<path").count()), (5, 4), "{page}");
}

#[test]
fn it_shows_a_failure_with_names_and_errors_as_text() {
    let watched = Monitored::start_sample(&failing_flow());
    watched.agent.wait_until("the source fails", || watched.get("/status").body.contains("exit status"));
    let page = rendered(&watched);
    assert_shows(
        &page,
        &[
            r">Failing: source &lt;b&gt;r\2&lt;/b&gt;<",
            "`./&lt;i&gt;sh` ended with exit status: 3",
            r#"<path class="broken""#,
        ],
    );
    assert!(!page.contains("<i>") && !page.contains("hunter2"), "{page}");
}
