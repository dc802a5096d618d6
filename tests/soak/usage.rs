//! What one agent holds over time.

use std::fs;
use std::path::Path;

use logchute::fs::if_found;

/// Each measure, and by how much it may rise: a constant for noise, and a tenth of its level.
const MEASURES: [(&str, u64); 4] =
    [("memory, KiB", 4096), ("descriptors", 3), ("threads", 2), ("disk, KiB", 2048)];

#[derive(Default)]
pub struct Usage(Vec<[u64; MEASURES.len()]>);

impl Usage {
    pub fn sample(&mut self, pid: u32, state: &Path) {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let field = |name: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(name)).expect("the agent is alive");
            value.split_whitespace().next().unwrap().parse().unwrap()
        };
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64;
        self.0.push([field("RssAnon:"), descriptors, field("Threads:"), bytes_under(state) / 1024]);
    }

    /// Prints the median of each fifth of the time, and returns what grew. The first fifth is for warming up.
    /// An outage may well raise a measure for a while, so it has grown only if its lower quartile is
    /// above an earlier fifth's upper quartile.
    pub fn judge(&self, agent: &str) -> Vec<String> {
        let judge = |(index, (name, noise)): (usize, (&str, u64))| {
            let quartiles = [0, 1, 2, 3, 4].map(|fifth| {
                let samples = &self.0[self.0.len() * fifth / 5..self.0.len() * (fifth + 1) / 5];
                let mut values: Vec<u64> = samples.iter().map(|sample| sample[index]).collect();
                values.sort_unstable();
                [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
            });
            let medians = quartiles.map(|[_, median, _]| format!("{median:7}")).concat();
            let peak = self.0.iter().map(|sample| sample[index]).max().unwrap();
            println!("{agent:9} {name:11} {medians}   peak {peak}");
            let grew = (1..4).any(|earlier| {
                let [.., high] = quartiles[earlier];
                quartiles[earlier + 1..].iter().any(|[low, ..]| *low > high + high / 10 + noise)
            });
            grew.then(|| format!("the {agent} grew ({name})"))
        };
        MEASURES.into_iter().enumerate().filter_map(judge).collect()
    }
}

fn bytes_under(dir: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match if_found(entry.metadata()).unwrap() {
        Some(found) if found.is_dir() => bytes_under(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    };
    fs::read_dir(dir).unwrap().map(|entry| size(entry.unwrap())).sum()
}
