//! SQL Server Browser on a loopback port of its own, for one instance.

use std::net::{Ipv4Addr, UdpSocket};

use tokio::task::JoinHandle;

use crate::net::runtime;

const ASKS_FOR_INSTANCE: u8 = 4;
const ANSWER: u8 = 5;

pub struct Browser {
    port: u16,
    task: JoinHandle<std::io::Result<()>>,
}

impl Browser {
    /// Like the real one, it is silent about any other instance.
    pub fn start(instance: &str, tcp_port: u16) -> Self {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        socket.set_nonblocking(true).expect("a non-blocking socket");
        let port = socket.local_addr().expect("a bound socket").port();
        let wanted = [&[ASKS_FOR_INSTANCE], instance.as_bytes()].concat();
        let facts = format!(
            "ServerName;RIG;InstanceName;{instance};IsClustered;No;Version;17.0.1000.7;\
             tcp;{tcp_port};;"
        );
        let length = (facts.len() as u16).to_le_bytes();
        let answer = [&[ANSWER][..], &length, facts.as_bytes()].concat();
        let task = runtime().spawn(async move {
            let socket = tokio::net::UdpSocket::from_std(socket)?;
            let mut buffer = [0; 64];
            loop {
                let (length, peer) = socket.recv_from(&mut buffer).await?;
                let question = &buffer[..length];
                let question = question.strip_suffix(&[0]).unwrap_or(question);
                if question.eq_ignore_ascii_case(&wanted) {
                    socket.send_to(&answer, peer).await?;
                }
            }
        });
        Self { port, task }
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.task.abort();
    }
}
