//! Starts other people's servers, such as proxies, on a loopback port.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use crate::cli::Background;
use crate::folder::Folder;
use crate::wait::wait_for;

pub struct Helper {
    pub process: Background,
    pub port: u16,
    pub folder: Folder,
}

impl Helper {
    /// `command` is given a folder for its config, and the port to listen on.
    pub fn start(command: impl Fn(&Folder, u16) -> Command) -> Self {
        // They cannot choose a port themselves, and another test may take the one that was free.
        wait_for("the helper listens", || {
            let folder = Folder::new();
            let port = free_port();
            let mut process = Background::start(&mut command(&folder, port));
            let listens = wait_for("the helper listens or ends", || {
                match process.is_running() {
                    true => TcpStream::connect(("127.0.0.1", port)).ok().map(|_| true),
                    false => Some(false),
                }
            });
            let said = process.stderr() + &process.stdout();
            assert!(
                listens || said.contains("in use") || said.contains("listening sockets"),
                "{said}"
            );
            listens.then_some(Self {
                process,
                port,
                folder,
            })
        })
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}
