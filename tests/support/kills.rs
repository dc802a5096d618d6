//! Numbered events through a real agent and a real server, while both are killed again and again.

use std::time::Duration;

use super::{Agent, Feed, count_from_env};

/// How much a test of exactly once does. `LOGCHUTE_FULL_SIZE=1` asks for the size that the manual reports.
#[derive(Clone, Copy, Debug)]
pub struct KillTrial {
    pub events: u64,
    pub agent_kills: u64,
    pub server_kills: u64,
}

impl KillTrial {
    pub fn from_env() -> Self {
        match count_from_env("LOGCHUTE_FULL_SIZE", 0) {
            0 => Self { events: 60_000, agent_kills: 5, server_kills: 1 },
            _ => Self { events: 1_000_000, agent_kills: 20, server_kills: 3 },
        }
    }

    /// Feeds a load of events before each kill, which comes soon after `progress` has changed.
    /// Returns the running agent, which has yet to deliver the last of them.
    pub fn run(
        self,
        feed: &Feed,
        config: &str,
        progress: impl Fn() -> u64,
        mut crash_server: impl FnMut(),
    ) -> Agent {
        let (kills, mut random) = (self.agent_kills + self.server_kills, fastrand::Rng::with_seed(1));
        let load = |number: u64| self.events * number / (kills + 1)..self.events * (number + 1) / (kills + 1);
        let mut agent = Agent::start(feed.dir(), config);
        for kill in 0..kills {
            let before = progress();
            feed.send(load(kill));
            agent.poll_every(Duration::from_millis(1), "events arrive", || progress() != before);
            std::thread::sleep(Duration::from_millis(random.u64(..20)));
            // The server's turns are spread evenly.
            if (kill + 1) * self.server_kills / (kills - 1) > kill * self.server_kills / (kills - 1)
                && kill < kills - 1
            {
                crash_server();
            } else {
                agent.kill();
                agent = Agent::start(feed.dir(), config);
            }
        }
        feed.send(load(kills));
        agent
    }
}
