//! A network between a client and a real HTTP server, which breaks at a chosen request.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    Whole,
    RequestLost,
    AnswerLost,
}

type Rule = Box<dyn FnMut(&str) -> Passage + Send>;

pub struct Relay {
    pub port: u16,
    rule: Arc<Mutex<Rule>>,
}

impl Relay {
    pub fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_| Passage::Whole)));
        let relay = Self { port: listener.local_addr().unwrap().port(), rule: Arc::clone(&rule) };
        std::thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap).take_while(|_| Arc::strong_count(&rule) > 1)
            {
                let (server, rule) = (TcpStream::connect(("127.0.0.1", server)).unwrap(), Arc::clone(&rule));
                std::thread::spawn(move || join(&client, &server, &rule));
            }
        });
        relay
    }

    /// The rule is given each request's first line.
    pub fn set_rule(&self, rule: impl FnMut(&str) -> Passage + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    /// Breaks the request with this index among the next, and no other. The flag is set once it has.
    pub fn break_at(&self, index: usize, passage: Passage) -> Arc<AtomicBool> {
        let (has_broken, mut indexes) = (Arc::new(AtomicBool::new(false)), 0..);
        let flag = Arc::clone(&has_broken);
        self.set_rule(move |_| {
            let is_it = indexes.next() == Some(index);
            flag.fetch_or(is_it, SeqCst);
            if is_it { passage } else { Passage::Whole }
        });
        has_broken
    }
}

impl Drop for Relay {
    /// The rule may hold a server, which the listening thread must not keep running.
    fn drop(&mut self) {
        self.set_rule(|_| Passage::Whole);
    }
}

fn join(client: &TcpStream, server: &TcpStream, rule: &Mutex<Rule>) {
    let loses_answer = AtomicBool::new(false);
    let copy = |mut from: &TcpStream, mut to: &TcpStream, passes: &dyn Fn(&[u8]) -> bool| {
        let mut bytes = vec![0; 64 << 10];
        to.set_nodelay(true).unwrap();
        while let Ok(count @ 1..) = from.read(&mut bytes)
            && passes(&bytes[..count])
            && to.write_all(&bytes[..count]).is_ok()
        {}
        // The other direction may have closed them already.
        [from, to].into_iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            copy(server, client, &|bytes| !loses_answer.load(SeqCst) || bytes.starts_with(b"HTTP/1.1 100"))
        });
        copy(client, server, &|bytes| {
            let line = text(bytes[..bytes.len().min(4096)].split(|byte| *byte == b'\r').next().unwrap());
            let passage = if line.ends_with(" HTTP/1.1") { rule.lock()(&line) } else { Passage::Whole };
            loses_answer.fetch_or(passage == Passage::AnswerLost, SeqCst);
            passage != Passage::RequestLost
        });
    });
}
