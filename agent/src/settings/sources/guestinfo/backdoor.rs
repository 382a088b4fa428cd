//! VMware's RPC protocol over the backdoor, four bytes at a time. It needs no tools in the guest.

use super::{Answer, Failure, read_reply};
use crate::os::bounded_command::MAX_REPLY_BYTES;
use crate::os::vmware::Instruction;

/// Exchanges eax, ebx, ecx, edx, esi and edi with the host.
pub type Exchange<'a> = &'a mut dyn FnMut([u32; 6]) -> [u32; 6];

const MAGIC: u32 = u32::from_be_bytes(*b"VMXh");
const PORT: u32 = 0x5658;
/// A hypercall has flags in place of the port.
const LOW_BANDWIDTH: u32 = 0;
const MESSAGE_COMMAND: u32 = 30;
const RPC_WITH_COOKIE: u32 = u32::from_le_bytes(*b"RPCI") | 1 << 31;

const SUCCESS: u32 = 0x01;
const HAS_REPLY: u32 = 0x02;
/// A snapshot or a migration can cut into a request, which then starts over.
const TRIES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Call {
    Open,
    SendSize,
    SendBytes,
    ReceiveSize,
    ReceiveBytes,
    Acknowledge,
    Close,
}

struct Channel<'a> {
    exchange: Exchange<'a>,
    port: u32,
    /// In the upper half, as the host gives and takes it.
    id: u32,
    cookie: [u32; 2],
}

pub fn ask(instruction: Instruction, exchange: Exchange, request: &str) -> Answer {
    let mut reply = send_request(instruction, exchange, request);
    for _ in 1..TRIES {
        reply = reply.or_else(|_| send_request(instruction, exchange, request));
    }
    read_reply(&reply.map_err(|cause| Failure::Broken(format!("the backdoor: {cause}")))?)
}

fn send_request(
    instruction: Instruction,
    exchange: Exchange,
    request: &str,
) -> Result<Vec<u8>, String> {
    let mut channel = Channel {
        exchange,
        port: match instruction {
            Instruction::Port => PORT,
            Instruction::Vmcall | Instruction::Vmmcall => LOW_BANDWIDTH,
        },
        id: 0,
        cookie: [0; 2],
    };
    let [.., dx, si, di] = channel.call(Call::Open, RPC_WITH_COOKIE)?;
    channel.id = dx & 0xFFFF_0000;
    channel.cookie = [si, di];
    let reply = channel
        .send(request.as_bytes())
        .and_then(|()| channel.receive());
    // A VM has only eight channels.
    let _ = channel.call(Call::Close, 0);
    reply
}

impl Channel<'_> {
    fn call(&mut self, call: Call, argument: u32) -> Result<[u32; 6], String> {
        let [si, di] = self.cookie;
        let answer = (self.exchange)([
            MAGIC,
            argument,
            (call as u32) << 16 | MESSAGE_COMMAND,
            self.id | self.port,
            si,
            di,
        ]);
        match answer[2] >> 16 {
            status if status & SUCCESS == 0 => {
                Err(format!("{call:?} failed with status {status:#x}"))
            }
            _ => Ok(answer),
        }
    }

    fn send(&mut self, request: &[u8]) -> Result<(), String> {
        self.call(
            Call::SendSize,
            u32::try_from(request.len()).map_err(|error| error.to_string())?,
        )?;
        for piece in request.chunks(4) {
            let word = piece
                .iter()
                .rev()
                .fold(0, |word, byte| word << 8 | u32::from(*byte));
            self.call(Call::SendBytes, word)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Vec<u8>, String> {
        let [_, size, status, ..] = self.call(Call::ReceiveSize, 0)?;
        let size = size as usize;
        if status >> 16 & HAS_REPLY == 0 {
            return Err("there was no reply".to_owned());
        } else if size > MAX_REPLY_BYTES {
            return Err("the reply is longer than 1 MiB".to_owned());
        }
        let mut reply = Vec::new();
        while reply.len() < size {
            reply.extend(self.call(Call::ReceiveBytes, SUCCESS)?[1].to_le_bytes());
        }
        reply.truncate(size);
        self.call(Call::Acknowledge, SUCCESS)?;
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use super::*;

    /// The host's side, with the numbers of `backdoor_def.h` and `guest_msg_def.h` in open-vm-tools.
    #[derive(Default)]
    struct Host {
        /// What the lower half of edx must hold.
        port: u32,
        keys: BTreeMap<String, String>,
        is_open: bool,
        size: usize,
        request: Vec<u8>,
        reply: VecDeque<u8>,
        /// A checkpoint cuts into the transfer after this many words.
        checkpoint_in: Option<usize>,
    }

    impl Host {
        fn exchange(&mut self, [ax, bx, cx, dx, si, di]: [u32; 6]) -> [u32; 6] {
            assert_eq!(
                (ax, cx & 0xFFFF, dx & 0xFFFF),
                (0x564D_5868, 0x1E, self.port)
            );
            let answer = |status: u32, bx: u32| [0, bx, status << 16, 0, 0, 0];
            if cx >> 16 == 0 {
                assert_eq!((bx, self.is_open), (0xC943_5052, false));
                self.is_open = true;
                return [0, 0, 1 << 16, 5 << 16 | 0x5658, 77, 88];
            }
            assert_eq!((self.is_open, dx >> 16, si, di), (true, 5, 77, 88));
            if matches!(cx >> 16, 2 | 4) {
                let is_cut = self.checkpoint_in == Some(0);
                self.checkpoint_in = self.checkpoint_in.and_then(|words| words.checked_sub(1));
                if is_cut {
                    return answer(0x10, 0);
                }
            }
            match cx >> 16 {
                1 => {
                    self.size = bx as usize;
                    self.request = Vec::new();
                }
                2 => self.request.extend(bx.to_le_bytes()),
                3 => {
                    self.reply = self.serve().into_bytes().into();
                    return answer(0x83, self.reply.len() as u32);
                }
                4 => {
                    return answer(
                        1,
                        u32::from_le_bytes(
                            [(); 4].map(|()| self.reply.pop_front().unwrap_or(0xEE)),
                        ),
                    );
                }
                5 => assert!(self.reply.is_empty() && bx == 1),
                6 => self.is_open = false,
                other => unreachable!("call {other}"),
            }
            answer(1, 0)
        }

        fn serve(&mut self) -> String {
            assert_eq!(self.request.len(), self.size.next_multiple_of(4));
            let request = str::from_utf8(&self.request[..self.size]).unwrap();
            match request.splitn(3, ' ').collect::<Vec<_>>()[..] {
                ["info-get", key] => self
                    .keys
                    .get(key)
                    .map_or("0 No value found".into(), |value| format!("1 {value}")),
                ["info-set", key, value] => {
                    self.keys.insert(key.into(), value.into());
                    "1 ".into()
                }
                _ => "0 Unknown command".into(),
            }
        }
    }

    #[test]
    fn values_of_every_length_go_there_and_back_through_checkpoints() {
        go_there_and_back(Instruction::Port, 0x5658);
        go_there_and_back(Instruction::Vmcall, 0);
        go_there_and_back(Instruction::Vmmcall, 0);
    }

    fn go_there_and_back(instruction: Instruction, port: u32) {
        let mut host = Host {
            port,
            ..Host::default()
        };
        let mut random = fastrand::Rng::with_seed(4);
        for length in 1..200 {
            let value: String = (0..length).map(|_| random.char(' '..='ÿ')).collect();
            let mut ask = |request: &str| {
                host.checkpoint_in = random.bool().then(|| random.usize(..length));
                ask(
                    instruction,
                    &mut |registers| host.exchange(registers),
                    request,
                )
            };
            assert_eq!(ask(&format!("info-get guestinfo.k{length}")), Ok(None));
            assert_eq!(
                ask(&format!("info-set guestinfo.k{length} {value}")),
                Ok(Some(Vec::new()))
            );
            assert_eq!(
                ask(&format!("info-get guestinfo.k{length}")),
                Ok(Some(value.into_bytes()))
            );
            assert!(!host.is_open);
        }
    }

    #[test]
    fn a_refusal_a_dead_port_and_a_huge_reply_are_failures() {
        let cause = |exchange: Exchange| {
            format!(
                "{:?}",
                ask(Instruction::Vmcall, exchange, "nonsense").unwrap_err()
            )
        };
        let mut host = Host::default();
        assert!(cause(&mut |registers| host.exchange(registers)).contains("Unknown command"));
        assert!(cause(&mut |registers| registers).contains("Open failed"));
        assert!(cause(&mut |_| [u32::MAX; 6]).contains("longer than 1 MiB"));
    }
}
