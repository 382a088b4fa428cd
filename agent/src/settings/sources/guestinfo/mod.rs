//! VMware's guestinfo: keys that the host and the guest can both read and write.

mod backdoor;
mod ovf;
mod tool;
mod vsock;

use std::process::ExitCode;
use std::sync::{Mutex, OnceLock};

use dialhome_shared::token::Token;

use super::{Entry, KEYS, PREFIX};
use crate::os::mutex::lock;
use crate::os::vmware::{self, Instruction};
use crate::os::{bounded_command, syscalls};
use tool::Tool;

/// The agent's own commands that try the backdoor.
pub const TRY_PORT: &str = "try-backdoor";
pub const TRY_HYPERCALL: &str = "try-hypercall";

const OVF_KEY: &str = "guestinfo.ovfEnv";
const STATUS_KEY: &str = "guestinfo.dialhome.status";
const TOKEN_KEY: &str = "guestinfo.dialhome.token";
/// The host's words for a key that is not set.
const NO_VALUE: &str = "No value found";

/// The channel that last answered. Nothing is written where nothing could be read.
static WORKING: Mutex<Option<Channel>> = Mutex::new(None);

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// There is no backdoor, no vsock and no tool, so asking costs nothing.
    NoChannel,
    /// A tool says that this is no VMware guest.
    NotVmware,
    Broken(String),
}

/// The host's reply, or None if the key is not set.
type Answer = Result<Option<Vec<u8>>, Failure>;

#[derive(Clone, Copy)]
enum Channel {
    Backdoor(Instruction),
    Vsock,
    Tool(Tool),
}

impl Channel {
    fn ask(self, request: &str) -> Answer {
        match self {
            Self::Tool(tool) => tool.ask(request),
            Self::Vsock => vsock::ask(request),
            Self::Backdoor(instruction) => syscalls::with_io_privilege(|| {
                let mut exchange = |registers| syscalls::call_vmware(instruction, registers);
                backdoor::ask(instruction, &mut exchange, request)
            }),
        }
    }

    fn get(self, key: &str) -> Answer {
        self.ask(&format!("info-get {key}"))
    }

    fn set(self, key: &str, value: &str) -> Result<(), Failure> {
        self.ask(&format!("info-set {key} {value}")).map(drop)
    }

    fn entries(self) -> Result<Vec<Entry>, Failure> {
        let mut entries = Vec::new();
        for key in KEYS {
            let place = format!("guestinfo.{PREFIX}{key}");
            entries.extend(
                self.get(&place)?
                    .and_then(|value| Entry::new(key, place, &value)),
            );
        }
        if let Some(document) = self.get(OVF_KEY)? {
            let unreadable =
                |cause| Failure::Broken(format!("{OVF_KEY} is not an OVF environment: {cause}"));
            match ovf::properties(&String::from_utf8_lossy(&document)) {
                Ok(properties) => entries.extend(properties),
                // Keys of our own must not be lost to a document that someone else damaged.
                Err(cause) if entries.is_empty() => return Err(unreadable(cause)),
                Err(cause) => tracing::warn!("skipping {OVF_KEY}: {cause}"),
            }
        }
        Ok(entries)
    }
}

/// The guestinfo keys and then the OVF properties, through the first channel that answers.
pub fn read() -> Result<Vec<Entry>, Failure> {
    let is_vmware = vmware::is_guest();
    let channels = [
        open_backdoor().map(Channel::Backdoor),
        // Elsewhere, opening it would load kernel modules for nothing.
        is_vmware.then_some(Channel::Vsock),
        Some(Channel::Tool(Tool::Rpctool)),
        Some(Channel::Tool(Tool::Vmtoolsd)),
    ];
    let mut failure = Failure::NoChannel;
    for channel in channels.into_iter().flatten() {
        match channel.entries() {
            Ok(entries) => {
                *lock(&WORKING) = Some(channel);
                return Ok(entries);
            }
            Err(Failure::NoChannel) => {}
            Err(_) if matches!(failure, Failure::Broken(_)) => {}
            Err(latest) => {
                if matches!(latest, Failure::Broken(_)) {
                    lock(&WORKING).get_or_insert(channel);
                }
                failure = latest;
            }
        }
    }
    if is_vmware && failure == Failure::NoChannel {
        let vsock = vsock::why_closed();
        failure = Failure::Broken(format!(
            "VMware's backdoor is closed, and so is vsock ({vsock}); \
             install the module vmw_vsock_vmci_transport, or open-vm-tools"
        ));
    }
    Err(failure)
}

/// Sets `guestinfo.dialhome.status`, if there is guestinfo.
pub fn write_status(line: &str) {
    let channel = *lock(&WORKING);
    if let Some(Err(Failure::Broken(cause))) = channel.map(|channel| channel.set(STATUS_KEY, line))
    {
        tracing::warn!("cannot set {STATUS_KEY}: {cause}");
    }
}

/// Blanks this token in its key and in the OVF environment, and leaves any other that has been put there since.
pub fn blank(token: &Token) -> Result<(), Failure> {
    let channel = (*lock(&WORKING)).ok_or(Failure::NoChannel)?;
    let token = token.to_string();
    let holding = |key| {
        let value = channel
            .get(key)?
            .and_then(|bytes| String::from_utf8(bytes).ok());
        Ok(value.filter(|value| value.contains(&token)))
    };
    if holding(TOKEN_KEY)?.is_some() {
        // The host refuses an empty value.
        channel.set(TOKEN_KEY, " ")?;
    }
    holding(OVF_KEY)?.map_or(Ok(()), |document| {
        channel.set(OVF_KEY, &document.replace(&token, ""))
    })
}

/// The same over the backdoor and vsock.
fn read_reply(reply: &[u8]) -> Answer {
    match reply {
        [b'1'] => Ok(Some(Vec::new())),
        [b'1', b' ', value @ ..] => Ok(Some(value.to_vec())),
        [b'0', b' ', cause @ ..] if cause.starts_with(NO_VALUE.as_bytes()) => Ok(None),
        other => {
            let said = String::from_utf8_lossy(&other[..other.len().min(100)]);
            Err(Failure::Broken(format!("the host answered `{said}`")))
        }
    }
}

/// A host can shut the backdoor, and then touching it is fatal: a child finds out, once.
fn open_backdoor() -> Option<Instruction> {
    static OPEN: OnceLock<Option<Instruction>> = OnceLock::new();
    *OPEN.get_or_init(|| {
        vmware::instructions().iter().copied().find(|instruction| {
            let word = match instruction {
                Instruction::Port => TRY_PORT,
                Instruction::Vmcall | Instruction::Vmmcall => TRY_HYPERCALL,
            };
            bounded_command::run("/proc/self/exe", &[word])
                .is_ok_and(|tried| tried.status.success())
        })
    })
}

/// The child's part.
pub fn try_backdoor(is_port: bool) -> ExitCode {
    let mut offered = vmware::instructions().iter();
    match offered.find(|instruction| (**instruction == Instruction::Port) == is_port) {
        Some(instruction) if Channel::Backdoor(*instruction).get(STATUS_KEY).is_ok() => {
            ExitCode::SUCCESS
        }
        _ => ExitCode::FAILURE,
    }
}
