//! The load generator: a process that holds thousands of simulated nodes on one thread.
//!
//! It reads its setup and then its requests from stdin, a line each, and ends with it. It answers each
//! request with the number of nodes that are connected.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;

use dialhome_shared::facts::Facts;
use dialhome_shared::metrics::Sample;
use dialhome_tests::simulated::{Environment, Order, Simulated, keep_connected};
use serde::{Deserialize, Serialize};

pub const ARGUMENT: &str = "--generate";
/// Each node has an address of its own, as in a real fleet. One address would also run short of ports.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub numbers: Range<u32>,
    pub servers: Vec<SocketAddr>,
    pub token: String,
    pub facts: Facts,
    pub samples: Vec<Sample>,
}

/// `None` only asks.
pub type Request = Option<Order>;

pub fn run() {
    let mut lines = std::io::stdin().lines().map(Result::unwrap);
    let Setup {
        numbers,
        servers,
        token,
        facts,
        samples,
    } = serde_json::from_str(&lines.next().unwrap()).unwrap();
    let environment = Arc::new(Environment::new(facts, samples));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    for number in numbers {
        let mut node = Simulated::new(&format!("load{number}"), &token);
        node.own_address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number).into();
        let mut own_order = servers.clone();
        own_order.rotate_left(number as usize % servers.len());
        let environment = Arc::clone(&environment);
        runtime.spawn(async move { keep_connected(&node, &own_order, &environment).await });
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    for line in lines {
        if let Some(order) = serde_json::from_str::<Request>(&line).unwrap() {
            environment.orders.send_replace(order);
        }
        println!("{}", environment.connected());
    }
}
