//! No event and no bucket stops the others.

use std::sync::Arc;
use std::time::Duration;

use logchute::Event;
use logchute::api::{Channel, ComponentError, Environment};
use logchute::channel::memory::{MemoryChannel, Options};
use logchute::flow::{DeadLetters, Link, SinkDriver};
use logchute::fs::sim::{Fault, Op, SimDisk};

use crate::support::{Settings, build_sink, put};
use crate::trials::{full_channel, open_channel, text_lines};

struct Site {
    disk: SimDisk,
    env: Environment,
    channel: Arc<dyn Channel>,
    dead: Arc<dyn Channel>,
    driver: SinkDriver,
    sent: usize,
}

impl Site {
    fn new(path: &str, more: Settings) -> Self {
        Self::on(open_channel(&SimDisk::new(2)), path, more)
    }

    fn on(channel: Arc<dyn Channel>, path: &str, more: Settings) -> Self {
        let disk = SimDisk::new(1);
        let env = Environment::on("k1", disk.fs());
        let place = [("hdfs.path", path), ("hdfs.fileType", "DataStream"), ("hdfs.threadsPoolSize", "1")];
        let never = ["hdfs.rollInterval", "hdfs.rollSize", "hdfs.rollCount"].map(|key| (key, "0"));
        let settings = [&place, &never, more].concat();
        let dead: Arc<dyn Channel> = Arc::new(MemoryChannel::new(Options::default()));
        let kept = dead.clone();
        let driver = SinkDriver::new(
            &env,
            build_sink("hdfs", &settings, &env).unwrap().0,
            Link::new("c1", channel.clone()),
        )
        .with_dead_letters(DeadLetters::new("memory", move || Ok(kept.clone())));
        Self { disk, env, channel, dead, driver, sent: 0 }
    }

    /// Queues an event for each bucket, whose body is its number among all that were sent.
    fn send(&mut self, buckets: &[&str]) {
        let numbered = buckets.iter().zip(self.sent..);
        let events: Vec<_> = numbered
            .map(|(bucket, number)| Event::new(number.to_string()).with_header("b", bucket))
            .collect();
        put(&*self.channel, &events);
        self.sent += events.len();
    }

    fn step(&mut self) -> Result<usize, ComponentError> {
        self.disk.advance_clock(Duration::from_secs(31));
        self.driver.step(Duration::ZERO)
    }

    /// The bodies in each file under `dir`.
    fn files(&self, dir: &str) -> Vec<Vec<usize>> {
        let bodies = |path| {
            text_lines(&self.disk.read(path).unwrap()).iter().map(|line| line.parse().unwrap()).collect()
        };
        self.disk.files().iter().filter(|path| path.starts_with(dir)).map(bodies).collect()
    }
}

#[test]
fn an_event_whose_header_names_a_plain_file_is_dead_lettered() {
    let mut site = Site::new("file:///out/%{b}/logs", &[]);
    ["/out/_SUCCESS", "/out/odd/logs"].iter().for_each(|path| site.disk.write(path, "").unwrap());
    site.send(&["app", "_SUCCESS", "odd", "app"]);
    assert_eq!(site.step().unwrap(), 4);
    assert_eq!((site.files("/out/app"), site.dead.stats().events), (vec![vec![0, 3]], 2));
    let mut take = site.dead.start_take();
    take.fill(1, usize::MAX, Duration::ZERO).unwrap();
    let reason = take.events().get(0).unwrap().headers.get("logchute.dead.reason").unwrap();
    assert_eq!(reason, "its path needs the directory file:///out/_SUCCESS, which is a file");
    drop(take);

    site.disk.fs().remove_file("/out/_SUCCESS".as_ref()).unwrap();
    site.send(&["_SUCCESS"]);
    assert_eq!((site.step().unwrap(), site.files("/out/_SUCCESS")), (1, vec![vec![4]]));
}

#[test]
fn an_outage_or_a_fault_of_the_configuration_dead_letters_nothing() {
    let outages: [fn(&SimDisk); 4] = [
        |disk| disk.write("/out", "").unwrap(),
        |disk| disk.inject(Fault::no_space(Op::Write).on("/out")),
        |disk| disk.inject(Fault::denied(Op::Create).on("/out")),
        |disk| disk.inject(Fault::io_error(Op::Stat).on("/out")),
    ];
    for (path, outage) in
        ["file:///out/logs/%{b}", "file:///out/logs"].iter().flat_map(|path| outages.map(|it| (path, it)))
    {
        let mut site = Site::new(path, &[]);
        outage(&site.disk);
        site.send(&["a", "b", "a"]);
        assert!((0..4).all(|_| site.step().is_err()));
        assert_eq!((site.channel.stats().events, site.dead.stats().events), (3, 0));

        site.disk.clear_faults();
        if site.disk.read("/out").is_ok() {
            site.disk.fs().remove_file("/out".as_ref()).unwrap();
        }
        assert_eq!(site.step().unwrap(), 3);
        site.driver.stop().unwrap();
        assert_eq!(site.files("/out").concat().len(), 3);
        assert!(site.env.stalls.oldest().is_none());
    }
}

#[test]
fn the_events_of_an_unwritable_bucket_wait_in_order_while_the_others_flow() {
    for fault in [Fault::denied(Op::Create), Fault::no_space(Op::Write), Fault::io_error(Op::Sync)] {
        let mut site = Site::new("file:///out/%{b}", &[]);
        site.disk.inject(fault.on("/out/bad"));
        site.send(&["a", "bad1", "a"]);
        site.step().unwrap_err();
        assert_eq!(site.step().unwrap(), 2);
        for _ in 0..3 {
            site.send(&["bad1", "a", "bad2", "bad1", "c"]);
            assert_eq!(site.step().unwrap(), 2);
            assert!(site.step().unwrap_err().to_string().contains("/out/bad1/FlumeData wait in the channel"));
        }
        assert_eq!([site.files("/out/a"), site.files("/out/c")], [[vec![0, 2, 4, 9, 14]], [vec![7, 12, 17]]]);
        assert_eq!((site.channel.stats().events, site.dead.stats().events), (10, 0));
        assert_eq!(site.env.stalls.oldest().unwrap().1, 2);

        site.disk.clear_faults();
        assert_eq!(site.step().unwrap(), 10);
        assert_eq!(site.files("/out/bad1"), [[1, 3, 6, 8, 11, 13, 16]]);
        assert!(site.env.stalls.oldest().is_none());
    }
}

#[test]
fn more_buckets_than_the_cursors_hold_are_delivered() {
    // Each record has the path twice. The sink allows itself 700 of them, and the channel would refuse 5,700.
    let count = crate::support::count_from_env("LOGCHUTE_BUCKETS", 1000);
    let path = format!("file:///out{}", format!("/{}", "d".repeat(246)).repeat(12));
    let mut site = Site::new(&path, &[("hdfs.filePrefix", "%{b}"), ("hdfs.maxOpenFiles", "10000")]);
    let names: Vec<_> = (0..count).map(|number| number.to_string()).collect();
    site.send(&names.iter().map(String::as_str).collect::<Vec<_>>());
    while site.step().unwrap() > 0 {
        let cursors = site.channel.cursors("sink:k1").unwrap();
        assert!(cursors.iter().map(|cursor| cursor.value.bytes.len()).sum::<usize>() <= 4 << 20);
    }
    let mut delivered = site.files("/out").concat();
    delivered.sort_unstable();
    assert!(delivered.into_iter().eq(0..names.len()));
}

#[test]
fn a_full_disk_drains_into_more_buckets_than_its_reserve_holds() {
    for (buckets, batch_size) in [(3, "1"), (3, "2"), (5, "4"), (40, "1"), (40, "100")] {
        let event =
            |number: usize| Event::new(number.to_string()).with_header("b", &(number % buckets).to_string());
        let channel = full_channel(&SimDisk::new(2), &Vec::from_iter((0..80).map(event)));
        let settings = [("hdfs.batchSize", batch_size), ("hdfs.stateDir", "/dev/null")];
        let mut site = Site::on(channel, "file:///out/%{b}", &settings);
        while site.step().unwrap() > 0 {}
        let mut delivered = site.files("/out").concat();
        delivered.sort_unstable();
        assert!(delivered.into_iter().eq(0..80));
    }
}

#[test]
fn more_files_are_finished_on_a_full_disk_than_one_commit_can_forget() {
    let channel_disk = SimDisk::new(2);
    let settings = [("hdfs.batchSize", "50"), ("hdfs.rollCount", "10"), ("hdfs.stateDir", "/dev/null")];
    let mut site = Site::on(open_channel(&channel_disk), "file:///out/%{b}", &settings);
    let names: Vec<_> = (0..700).map(|number| number.to_string()).collect();
    site.send(&names.iter().map(String::as_str).collect::<Vec<_>>());
    channel_disk.fill();
    while site.step().unwrap() > 0 {}
    site.driver.stop().unwrap();
    assert_eq!((site.files("/out").concat().len(), site.channel.cursors("sink:k1").unwrap().len()), (700, 0));
}
