//! A TCP proxy in front of one broker, which knows enough of the protocol to inject faults.
//!
//! Like a broker, it serves one request of a connection at a time, so a held request also
//! holds those behind it.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use super::fault::{Action, Fault, Lift, On, Rule};
use super::mock::Mock;
use super::wire::{Request, read_frame, write_frame};
use crate::net::listen;

pub struct Proxy(Arc<Shared>);

struct Shared {
    address: SocketAddr,
    upstream: SocketAddr,
    mock: Option<Mock>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rules: Vec<Arc<Rule>>,
    clients: HashMap<usize, Arc<TcpStream>>,
    down: bool,
    turned_away: usize,
    stopped: bool,
}

impl Proxy {
    pub(crate) fn start(upstream: SocketAddr, mock: Option<Mock>) -> Self {
        let listener = listen();
        let address = listener.local_addr().expect("a bound listener");
        let shared = Arc::new(Shared {
            address,
            upstream,
            mock,
            state: Mutex::default(),
        });
        let proxy = Self(shared.clone());
        thread::spawn(move || {
            for (id, client) in listener.incoming().flatten().map(Arc::new).enumerate() {
                let mut state = shared.state();
                if state.stopped {
                    break;
                }
                if state.down {
                    state.turned_away += 1;
                    continue;
                }
                state.clients.insert(id, client.clone());
                let shared = shared.clone();
                thread::spawn(move || {
                    // A closed socket is how every connection ends; anything else is the rig's bug.
                    if let Err(error) = shared.serve(&client)
                        && !error.is::<io::Error>()
                    {
                        eprintln!("Kafka proxy: {error:#}");
                    }
                    shared.state().clients.remove(&id);
                });
            }
        });
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Applies `action` to the chosen requests for as long as the returned fault lives.
    pub fn inject(&self, on: On, action: Action) -> Fault {
        let rule = Arc::new(Rule::new(on, action));
        self.0.state().rules.push(rule.clone());
        Fault(rule)
    }

    /// Closes every connection, and each new one, until [`Proxy::up`].
    pub fn down(&self) {
        let mut state = self.0.state();
        state.down = true;
        for client in state.clients.values() {
            // Fails only if the peer has already closed it.
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn up(&self) {
        self.0.state().down = false;
    }

    /// How many connections were attempted while the proxy was down.
    pub fn turned_away(&self) -> usize {
        self.0.state().turned_away
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.down();
        // Held while connecting, so the listener is still ours when this wakes its thread.
        let mut state = self.0.state();
        state.stopped = true;
        let _ = TcpStream::connect(self.0.address);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no proxy thread panics")
    }

    fn serve(&self, client: &TcpStream) -> Result<()> {
        let broker = TcpStream::connect(self.upstream)?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        loop {
            let request = Request::parse(read_frame(client)?)?;
            if !request.expects_reply() {
                write_frame(&broker, &request.frame)?;
                continue;
            }
            let topics = request.topics();
            let rule = self
                .state()
                .rules
                .iter()
                .find(|rule| rule.claims(request.api, &topics))
                .cloned();
            let reply = match rule {
                Some(rule) => self.exchange_with_fault(&broker, &request, &rule)?,
                None => Some(self.exchange(&broker, &request)?),
            };
            match reply {
                Some(reply) => write_frame(client, &reply)?,
                None => return Ok(()),
            }
        }
    }

    fn exchange(&self, broker: &TcpStream, request: &Request) -> Result<Bytes> {
        if let (ApiKey::CreateTopics, Some(mock)) = (request.api, &self.mock) {
            return request.reply(&mock.create_topics(request.body()?));
        }
        write_frame(broker, &request.frame)?;
        request.redirect(read_frame(broker)?, self.address)
    }

    /// `None` closes the connection.
    fn exchange_with_fault(
        &self,
        broker: &TcpStream,
        request: &Request,
        rule: &Rule,
    ) -> Result<Option<Bytes>> {
        Ok(match rule.action {
            Action::HoldRequest => match rule.hold() {
                Lift::Release => Some(self.exchange(broker, request)?),
                Lift::Discard => None,
            },
            Action::HoldReply => {
                let reply = self.exchange(broker, request)?;
                (*rule.hold() == Lift::Release).then_some(reply)
            }
            Action::DropRequest => {
                rule.hit();
                None
            }
            Action::DropReply => {
                self.exchange(broker, request)?;
                rule.hit();
                None
            }
            Action::Refuse(error) => {
                rule.hit();
                Some(request.refusal(error)?)
            }
        })
    }
}
