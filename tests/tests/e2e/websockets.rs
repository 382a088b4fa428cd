//! The duties of RFC 6455, on each WebSocket of the server, the agent and the command.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use dialhome_server::data_dir::DataDir;
use dialhome_server::pki::Authority;
use dialhome_shared::facts::Facts;
use dialhome_shared::tls::{Roots, Trust};
use dialhome_shared::wire;
use dialhome_tests::postgres::Postgres;
use dialhome_tests::simulated::Simulated;
use dialhome_tests::wait::PATIENCE;
use dialhome_tests::{Agent, Server, has_program, require, wait_for};
use futures_util::{SinkExt, StreamExt};
use rustls::{ClientConnection, ServerConnection, StreamOwned};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::frame::{CloseFrame, Frame};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::front_limits::haproxy_with;
use crate::fronts::{LASTING, UPGRADE, nginx};
use crate::rig::Rig;
use dialhome_tests::certificates::Ca;

const STREAM: &str = "/v1/nodes/web-1/stream";
const SHELL: &str = r#"{"open":"shell","user":null,"term":"dumb","size":{"rows":24,"columns":80}}"#;

type Client = WebSocket<StreamOwned<ClientConnection, TcpStream>>;

fn open(server: &Server, path: &str) -> Client {
    upgrade(server.api().connect().unwrap(), server, path)
}

fn upgrade(
    connection: StreamOwned<ClientConnection, TcpStream>,
    server: &Server,
    path: &str,
) -> Client {
    let mut request = format!("wss://{}{path}", server.address)
        .into_client_request()
        .unwrap();
    let key = format!("Bearer {}", server.admin_value("key"));
    request
        .headers_mut()
        .insert("authorization", key.parse().unwrap());
    tungstenite::client(request, connection).unwrap().0
}

#[track_caller]
fn next_control(socket: &mut WebSocket<impl Read + Write>) -> Message {
    wait_for("a control frame", || {
        Some(socket.read().unwrap()).filter(|read| !read.is_text() && !read.is_binary())
    })
}

#[track_caller]
fn assert_pongs(socket: &mut WebSocket<impl Read + Write>) {
    let payloads = ["", "two", &"x".repeat(125)].map(str::to_owned);
    payloads
        .iter()
        .for_each(|payload| socket.send(Message::Ping(payload.clone().into())).unwrap());
    for payload in payloads {
        assert_eq!(next_control(socket), Message::Pong(payload.into()));
    }
}

fn close(code: u16) -> Message {
    Message::Close(Some(CloseFrame {
        code: code.into(),
        reason: "".into(),
    }))
}

#[track_caller]
fn assert_answers_close(mut socket: WebSocket<impl Read + Write>) {
    socket.send(close(1001)).unwrap();
    assert_eq!(next_control(&mut socket), close(1001));
}

fn check_stream(mut stream: Client) {
    assert_pongs(&mut stream);
    let (start, end) = SHELL.split_at(9);
    stream
        .send(Message::Frame(Frame::message(
            start,
            OpCode::Data(Data::Text),
            false,
        )))
        .unwrap();
    assert_pongs(&mut stream);
    stream
        .send(Message::Frame(Frame::message(
            end,
            OpCode::Data(Data::Continue),
            true,
        )))
        .unwrap();
    assert!(String::from_utf8_lossy(&stream.read().unwrap().into_data()).contains("opened"));
    assert_pongs(&mut stream);
    assert_answers_close(stream);
}

#[test]
fn the_server_answers_pings_and_a_close_before_a_hello_and_on_a_stream() {
    let rig = Rig::start();
    let mut link = open(&rig.server, wire::PATH);
    assert_pongs(&mut link);
    assert_answers_close(link);
    check_stream(open(&rig.server, STREAM));
}

#[test]
fn a_stream_through_another_server_answers_them_too() {
    let Some(postgres) = Postgres::start() else {
        return;
    };
    let rig = Rig::on(Server::new().database(&postgres.url()).launch());
    let other = postgres.beside(&rig.server).launch();
    check_stream(open(&other, STREAM));
}

#[test]
fn a_stream_through_nginx_or_haproxy_answers_them_too() {
    if !require(
        "nginx and haproxy",
        has_program("nginx") && has_program("haproxy"),
    ) {
        return;
    }
    let rig = Rig::start();
    let ca = Ca::new();
    let roots = Some(Roots::load(&ca.file(), Path::new("")).unwrap());
    let tls = Trust {
        pin: rig.server.api().pin,
        roots,
    }
    .client()
    .unwrap();
    for front in [
        nginx(&rig.server, &ca.sign("localhost", LASTING), UPGRADE),
        haproxy_with(&rig.server, &ca, ""),
    ] {
        let tcp = TcpStream::connect(("127.0.0.1", front.port)).unwrap();
        tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        let secured = ClientConnection::new(tls.clone(), "localhost".try_into().unwrap()).unwrap();
        check_stream(upgrade(StreamOwned::new(secured, tcp), &rig.server, STREAM));
    }
}

#[tokio::test]
async fn a_nodes_pings_are_answered_and_are_no_heartbeat() {
    let server = Server::new().config("heartbeat = '1s'").launch();
    let node = Simulated::new("n", &server.token(&[]));
    let mut link = node
        .dial(server.address, &Facts::default())
        .await
        .unwrap()
        .0;
    let mut pongs = 0;
    // As a proxy would whose node has gone: a ping for each heartbeat of the server's.
    let talk = async {
        while let Some(Ok(message)) = link.next().await {
            match message {
                Message::Text(_) => _ = link.send(Message::Ping("still there".into())).await,
                other => pongs += usize::from(other == Message::Pong("still there".into())),
            }
        }
    };
    tokio::time::timeout(PATIENCE, talk).await.unwrap();
    assert!(pongs > 0);
    server.wait_for_log("no heartbeat");
}

#[test]
fn a_frame_that_breaks_a_rule_is_answered_with_the_code_for_it() {
    let server = Server::start();
    let long_ping = [&[0x89, 0xFE, 0, 126][..], &[0; 130]].concat();
    for (fault, frame, code) in [
        ("no mask", &[0x81, 0x00][..], 1002),
        ("a reserved bit", &[0xC1, 0x80, 0, 0, 0, 0], 1002),
        ("an unknown kind", &[0x8B, 0x80, 0, 0, 0, 0], 1002),
        ("a ping in fragments", &[0x09, 0x80, 0, 0, 0, 0], 1002),
        ("a long ping", &long_ping, 1002),
        (
            "a close with a reserved code",
            &[0x88, 0x82, 0, 0, 0, 0, 0x03, 0xED],
            1002,
        ),
        (
            "text that is not UTF-8",
            &[0x81, 0x81, 0, 0, 0, 0, 0xFF],
            1007,
        ),
        (
            "a long message",
            &[0x82, 0xFE, 0xFF, 0xFF, 0, 0, 0, 0],
            1009,
        ),
    ] {
        let mut link = open(&server, wire::PATH);
        link.get_mut().write_all(frame).unwrap();
        assert_eq!(next_control(&mut link), close(code), "{fault}");
    }
    let headers = [
        ("upgrade", "websocket"),
        ("sec-websocket-key", "a"),
        ("sec-websocket-version", "8"),
    ];
    let refused = server.api().call("GET", wire::PATH, &headers, b"");
    assert!(
        refused.status == 426 && refused.head.contains("sec-websocket-version: 13"),
        "{}",
        refused.head
    );
}

/// A front that speaks WebSocket itself, with the server's certificate.
struct Front(TcpListener);

impl Front {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn url(&self) -> String {
        format!("https://{}", self.0.local_addr().unwrap())
    }

    fn accept(&self, server: &Server) -> WebSocket<StreamOwned<ServerConnection, TcpStream>> {
        let (tcp, _) = wait_for("a client", || self.0.accept().ok());
        tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        let authority = Authority::open(&DataDir(server.data_dir.clone()), None).unwrap();
        let tls = ServerConnection::new(authority.tls_config(&[], None).unwrap()).unwrap();
        tungstenite::accept(StreamOwned::new(tls, tcp)).unwrap()
    }

    /// Passes the challenge, the hello and the welcome on, and then nothing more.
    fn admit(&self, server: &Server) -> WebSocket<StreamOwned<ServerConnection, TcpStream>> {
        let mut node = self.accept(server);
        assert_pongs(&mut node);
        let mut home = open(server, wire::PATH);
        node.send(home.read().unwrap()).unwrap();
        home.send(node.read().unwrap()).unwrap();
        node.send(home.read().unwrap()).unwrap();
        node
    }
}

#[test]
fn the_agent_answers_pings_and_a_close() {
    let server = Server::start();
    let front = Front::new();
    let _agent = Agent::new(&front.url(), &server.token(&[]), "web-1").launch();
    let mut node = front.admit(&server);
    assert_pongs(&mut node);
    assert_answers_close(node);
}

#[test]
fn the_agent_takes_a_proxys_pings_for_no_heartbeat() {
    let server = Server::new().config("heartbeat = '250ms'").launch();
    let front = Front::new();
    let agent = Agent::new(&front.url(), &server.token(&[]), "web-1").launch();
    let mut node = front.admit(&server);
    wait_for("the agent hangs up", || {
        while node.read().is_ok_and(|message| !message.is_text()) {}
        node.send(Message::Ping("".into())).err()
    });
    agent.wait_for_log("no heartbeat from the server");
}

#[test]
fn the_command_answers_pings_and_a_close() {
    let server = Server::start();
    let front = Front::new();
    let config = server
        .folder
        .read("data/admin.toml")
        .replace(&server.url(), &front.url());
    server.folder.write("front.toml", config);
    let command =
        server.cli_in_background(&["cp", "--config", "front.toml", "web-1:/file", "copy"]);
    let mut operator = front.accept(&server);
    assert_pongs(&mut operator);
    assert_answers_close(operator);
    command.finish().says("lost the connection");
}
