//! Shorthand for the configuration of an agent named `a1`.

/// Puts `a1.` before every line.
pub fn a1(lines: &str) -> String {
    under("a1", lines)
}

fn under(prefix: &str, lines: &str) -> String {
    let lines = lines.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| format!("{prefix}.{line}\n")).collect()
}

/// Declares a component such as `sinks.k1` as the only one in its role, on the channel `c1`, and gives it
/// lines of the form `key = value`.
pub fn component(name: &str, settings: &str) -> String {
    let (role, short) = name.split_once('.').unwrap();
    let wiring = match role {
        "sources" => "channels = c1",
        "sinks" => "channel = c1",
        _ => "",
    };
    format!("a1.{role} = {short}\n{}", under(&format!("a1.{name}"), &format!("{settings}\n{wiring}")))
}

/// A file channel `c1` in the agent's working directory.
pub fn file_channel() -> String {
    component("channels.c1", "type = file\ncheckpointDir = checkpoint\ndataDirs = data")
}

/// The settings of a file channel in a directory of its own name. The caller declares it.
pub fn named_file_channel(name: &str) -> String {
    let places = format!("checkpointDir = {name}/checkpoint\ndataDirs = {name}/data");
    under(&format!("a1.channels.{name}"), &format!("type = file\nminimumRequiredSpace = 1048576\n{places}"))
}

/// A sink `k1` that writes one file in `out`, with further settings.
pub fn file_sink(more: &str) -> String {
    component("sinks.k1", &format!("type = file_roll\nsink.directory = out\nsink.rollInterval = 0\n{more}"))
}

/// An Avro source `r1`, a file channel `c0`, and an Avro sink to each of `next`, or else files in `out`.
/// The sinks are `k0`, `k1` and so on, and only the first is declared.
pub fn agent_config(port: u16, next: &[u16], extra: &str) -> String {
    let mut config = a1("sources = r1\nchannels = c0\nsinks = k0");
    config +=
        &under("a1.sources.r1", &format!("type = avro\nbind = 127.0.0.1\nport = {port}\nchannels = c0"));
    config += &named_file_channel("c0");
    if next.is_empty() {
        config += &under("a1.sinks.k0", "type = file_roll\nsink.directory = out\nchannel = c0");
    }
    for (n, port) in next.iter().enumerate() {
        let sink =
            format!("type = avro\nhostname = 127.0.0.1\nport = {port}\nchannel = c0\nmaxBackoffSleep = 20");
        config += &under(&format!("a1.sinks.k{n}"), &sink);
    }
    config + extra + "\n"
}
