//! The server's end of a WebSocket, on tungstenite's handshake and frame headers.
//!
//! tungstenite's own socket keeps buffers as large as its largest message for good, which a fleet
//! of idle nodes cannot afford. This holds memory only while a message is on its way.

use std::io::{self, Cursor, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::Notify;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use crate::lock;
use crate::service::{Error, Outbound};

const VERSION: &str = "13";
const MAX_CONTROL_BYTES: u64 = 125;
/// Past this, only the latest ping is answered, as RFC 6455 allows.
const MAX_PONG_BYTES: usize = 4 << 10;

pub enum Inbound {
    Text(Vec<u8>),
    Binary(Vec<u8>),
    /// A ping, whose answer is now due, or a pong. Either may be a proxy's own.
    Other,
}

pub struct Reader<R = ReadHalf<TokioIo<Upgraded>>> {
    socket: R,
    pongs: Arc<Pongs>,
    /// Set once the peer has closed the connection, or broken a rule.
    close_code: Option<CloseCode>,
}

pub struct Writer {
    socket: WriteHalf<TokioIo<Upgraded>>,
    pending: Cursor<Vec<u8>>,
    pongs: Arc<Pongs>,
}

/// Whole frames that the reader leaves for the writer's next flush.
#[derive(Default)]
struct Pongs {
    frames: Mutex<Vec<u8>>,
    are_due: Notify,
}

/// The refusal for a client that speaks another version of WebSocket.
pub fn wrong_version(request: &Request) -> Option<Response> {
    request
        .headers()
        .get(header::SEC_WEBSOCKET_VERSION)
        .filter(|version| *version != VERSION)?;
    let error = Error::BadRequest(format!("this server speaks version {VERSION} of WebSocket"));
    Some(
        (
            StatusCode::UPGRADE_REQUIRED,
            [(header::SEC_WEBSOCKET_VERSION, VERSION)],
            error,
        )
            .into_response(),
    )
}

/// The answer, and the socket that follows it. `None` if the request is no upgrade.
pub fn accept(
    request: &mut Request,
) -> Option<(
    Response,
    impl Future<Output = hyper::Result<(Reader, Writer)>> + use<>,
)> {
    let key = request
        .headers()
        .get(header::SEC_WEBSOCKET_KEY)
        .filter(|_| request.headers().contains_key(header::UPGRADE))?;
    let accept = derive_accept_key(key.as_bytes());
    let upgrade = hyper::upgrade::on(request);
    let headers = [
        (header::CONNECTION, "upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    let halves = async move {
        let (reader, socket) = tokio::io::split(TokioIo::new(upgrade.await?));
        let reader = Reader::new(reader);
        let pongs = Arc::clone(&reader.pongs);
        Ok((
            reader,
            Writer {
                socket,
                pending: Cursor::default(),
                pongs,
            },
        ))
    };
    Some((
        (StatusCode::SWITCHING_PROTOCOLS, headers).into_response(),
        halves,
    ))
}

/// The next text or binary message, for when nothing else drives the writer. Pings are answered meanwhile.
pub async fn next_data(
    reader: &mut Reader,
    writer: &mut Writer,
    limit: usize,
) -> io::Result<Inbound> {
    let read = async {
        loop {
            match reader.next(limit).await? {
                Inbound::Other => {}
                message => return Ok(message),
            }
        }
    };
    let answer = async {
        loop {
            writer.flush().await?;
            writer.pong_is_due().await;
        }
    };
    tokio::select! {
        message = read => message,
        failed = answer => failed,
    }
}

impl<R: AsyncRead + Unpin> Reader<R> {
    fn new(socket: R) -> Self {
        Self {
            socket,
            pongs: Arc::default(),
            close_code: None,
        }
    }

    /// A message over `limit` is an error of the kind `FileTooLarge`. Not to be called again after it was cancelled.
    pub async fn next(&mut self, limit: usize) -> io::Result<Inbound> {
        let mut message = Vec::new();
        let mut kind = None;
        loop {
            let (header, length) = self.header().await?;
            let Some(mask) = header
                .mask
                .filter(|_| !(header.rsv1 || header.rsv2 || header.rsv3))
            else {
                return Err(self.broke_rule("a frame with no mask, or with a reserved bit"));
            };
            match (header.opcode, kind) {
                (OpCode::Control(control), _) if header.is_final && length <= MAX_CONTROL_BYTES => {
                    self.control(control, length as usize, mask).await?;
                    if kind.is_none() {
                        return Ok(Inbound::Other);
                    }
                    continue;
                }
                (OpCode::Data(first @ (Data::Text | Data::Binary)), None) => kind = Some(first),
                (OpCode::Data(Data::Continue), Some(_)) => {}
                _ => return Err(self.broke_rule("a frame that is out of place")),
            }
            let start = message.len();
            if length > limit.saturating_sub(start) as u64 {
                self.close_code = Some(CloseCode::Size);
                let cause = format!("it sent a message of over {limit} bytes");
                return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
            }
            message.resize(start + length as usize, 0);
            self.socket.read_exact(&mut message[start..]).await?;
            unmask(&mut message[start..], mask);
            match kind {
                _ if !header.is_final => {}
                Some(Data::Text) => {
                    return self.check_text(&message).map(|()| Inbound::Text(message));
                }
                _ => return Ok(Inbound::Binary(message)),
            }
        }
    }

    /// Whether a close is all that may still be sent.
    pub fn is_closing(&self) -> bool {
        self.close_code.is_some_and(|code| code != CloseCode::Size)
    }

    async fn control(&mut self, control: Control, length: usize, mask: [u8; 4]) -> io::Result<()> {
        let mut payload = vec![0; length];
        self.socket.read_exact(&mut payload).await?;
        unmask(&mut payload, mask);
        match control {
            Control::Pong => Ok(()),
            Control::Ping => {
                let mut frames = lock(&self.pongs.frames);
                if frames.len() >= MAX_PONG_BYTES {
                    frames.clear();
                }
                push_frame(&mut frames, OpCode::Control(Control::Pong), &payload);
                self.pongs.are_due.notify_one();
                Ok(())
            }
            Control::Close => {
                let (code, reason) = match payload.split_first_chunk() {
                    Some((code, reason)) => (u16::from_be_bytes(*code).into(), reason),
                    None if payload.is_empty() => (CloseCode::Normal, &[][..]),
                    None => (CloseCode::Protocol, &[][..]),
                };
                self.check_text(reason)?;
                self.close_code = Some(if code.is_allowed() {
                    code
                } else {
                    CloseCode::Protocol
                });
                Err(io::Error::other("it closed the connection"))
            }
            Control::Reserved(_) => Err(self.broke_rule("a frame of an unknown kind")),
        }
    }

    fn check_text(&mut self, text: &[u8]) -> io::Result<()> {
        str::from_utf8(text).map(drop).map_err(|_| {
            self.close_code = Some(CloseCode::Invalid);
            io::Error::new(ErrorKind::InvalidData, "it sent text that is not UTF-8")
        })
    }

    fn broke_rule(&mut self, sent: &str) -> io::Error {
        self.close_code = Some(CloseCode::Protocol);
        io::Error::new(ErrorKind::InvalidData, format!("it sent {sent}"))
    }

    async fn header(&mut self) -> io::Result<(FrameHeader, u64)> {
        // The second byte says how many more there are, for the length and for the mask.
        let mut bytes = [0; 14];
        self.socket.read_exact(&mut bytes[..2]).await?;
        let for_length = match bytes[1] & 0x7F {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        let for_mask = if bytes[1] & 0x80 == 0 { 0 } else { 4 };
        self.socket
            .read_exact(&mut bytes[2..2 + for_length + for_mask])
            .await?;
        let parsed = FrameHeader::parse(&mut Cursor::new(bytes)).ok().flatten();
        parsed.ok_or_else(|| self.broke_rule("a frame of an unknown kind"))
    }
}

fn push_frame(frames: &mut Vec<u8>, opcode: OpCode, payload: &[u8]) {
    let _ = FrameHeader {
        opcode,
        ..FrameHeader::default()
    }
    .format(payload.len() as u64, frames);
    frames.extend(payload);
}

fn unmask(bytes: &mut [u8], mask: [u8; 4]) {
    let wide = u128::from_ne_bytes(std::array::from_fn(|index| mask[index % 4]));
    let (words, rest) = bytes.as_chunks_mut::<16>();
    for word in words {
        *word = (u128::from_ne_bytes(*word) ^ wide).to_ne_bytes();
    }
    rest.iter_mut()
        .zip(mask.iter().cycle())
        .for_each(|(byte, mask)| *byte ^= mask);
}

impl Writer {
    /// Adds a message to the next flush, and gives the bytes that wait.
    pub fn queue(&mut self, message: &Outbound) -> usize {
        match message {
            Outbound::Text(text) => self.frame(OpCode::Data(Data::Text), text.as_bytes()),
            Outbound::Binary(bytes) => self.frame(OpCode::Data(Data::Binary), bytes),
        }
    }

    fn frame(&mut self, opcode: OpCode, payload: &[u8]) -> usize {
        let pending = self.pending.get_mut();
        push_frame(pending, opcode, payload);
        pending.len()
    }

    /// Ends when a ping has come, which the next flush answers.
    pub async fn pong_is_due(&mut self) {
        self.pongs.are_due.notified().await;
    }

    fn queue_pongs(&mut self) {
        self.pending
            .get_mut()
            .extend(std::mem::take(&mut *lock(&self.pongs.frames)));
    }

    /// If it is cancelled, the next call goes on where it was.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.queue_pongs();
        self.socket.write_all_buf(&mut self.pending).await?;
        self.pending = Cursor::default();
        self.socket.flush().await
    }

    pub async fn send(&mut self, message: Outbound) -> io::Result<()> {
        self.queue(&message);
        self.flush().await
    }
}

/// Closing with unread input would reset the connection, and could lose the last message.
pub async fn close(reader: Reader, mut writer: Writer, patience: Duration) {
    let code = u16::from(reader.close_code.unwrap_or(CloseCode::Normal));
    writer.queue_pongs();
    writer.frame(OpCode::Control(Control::Close), &code.to_be_bytes());
    let close = async {
        writer.flush().await?;
        writer.socket.shutdown().await?;
        tokio::io::copy(&mut reader.socket.take(8 << 20), &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(patience, close).await;
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::protocol::frame::Frame;

    use super::*;

    #[tokio::test]
    async fn a_message_is_read_however_a_proxy_splits_it_and_noise_is_survived() {
        let mut random = fastrand::Rng::with_seed(5);
        for length in [0, 1, 125, 126, 65_535, 65_536, 70_001] {
            let payload: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            let (first, rest) = payload.split_at(random.usize(..=length));
            let pieces = [
                Frame::message(first.to_vec(), OpCode::Data(Data::Binary), false),
                Frame::ping("a"),
                Frame::message(rest.to_vec(), OpCode::Data(Data::Continue), true),
            ];
            let mut bytes = Vec::new();
            for mut frame in pieces {
                frame.header_mut().mask = Some(random.u32(..).to_be_bytes());
                frame.format(&mut bytes).unwrap();
            }
            assert!(
                matches!(Reader::new(&bytes[..]).next(80_000).await, Ok(Inbound::Binary(read)) if read == payload)
            );
            assert!(
                length == 0
                    || Reader::new(&bytes[..])
                        .next(length - 1)
                        .await
                        .is_err_and(|error| error.kind() == ErrorKind::FileTooLarge)
            );
            for _ in 0..50 {
                bytes[random.usize(..14)] = random.u8(..);
                if let Ok(Inbound::Binary(read) | Inbound::Text(read)) =
                    Reader::new(&bytes[..]).next(80_000).await
                {
                    assert!(read.len() < bytes.len());
                }
            }
        }
    }
}
