//! VMware's guestinfo: keys that the host and the guest can both read and write.

mod backdoor;
mod ovf;
mod tool;

use std::process::ExitCode;
use std::sync::{Mutex, OnceLock};

use dialhome_shared::token::Token;

use super::{Entry, KEYS, PREFIX};
use crate::os::bounded_command;
use crate::os::mutex::lock;
use crate::os::syscalls::VmwarePort;
use tool::Tool;

const OVF_KEY: &str = "guestinfo.ovfEnv";
const STATUS_KEY: &str = "guestinfo.dialhome.status";
const TOKEN_KEY: &str = "guestinfo.dialhome.token";
/// The host's words for a key that is not set.
const NO_VALUE: &str = "No value found";

/// The channel that last answered. Nothing is written where nothing could be read.
static WORKING: Mutex<Option<Channel>> = Mutex::new(None);

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// There is no backdoor and no tool, so asking costs nothing.
    NoChannel,
    /// A tool says that this is no VMware guest.
    NotVmware,
    Broken(String),
}

/// The host's reply, or None if the key is not set.
type Answer = Result<Option<Vec<u8>>, Failure>;

#[derive(Clone, Copy)]
enum Channel {
    Backdoor,
    Tool(Tool),
}

impl Channel {
    fn ask(self, request: &str) -> Answer {
        match self {
            Self::Tool(tool) => tool.ask(request),
            Self::Backdoor => {
                let port = VmwarePort::find().ok_or(Failure::NoChannel)?;
                port.with_privilege(|| {
                    backdoor::ask(&mut |registers| port.exchange(registers), request)
                })
            }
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
    let backdoor = backdoor_is_open().then_some(Channel::Backdoor);
    let mut failure = Failure::NoChannel;
    for channel in backdoor
        .into_iter()
        .chain([Tool::Rpctool, Tool::Vmtoolsd].map(Channel::Tool))
    {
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

/// A host can shut the port, and then touching it is fatal: a child finds out, once.
fn backdoor_is_open() -> bool {
    static IS_OPEN: OnceLock<bool> = OnceLock::new();
    *IS_OPEN.get_or_init(|| {
        let tried = || bounded_command::run("/proc/self/exe", &["try-backdoor"]);
        VmwarePort::find().is_some() && tried().is_ok_and(|output| output.status.success())
    })
}

/// `dialhome-agent try-backdoor`.
pub fn try_backdoor() -> ExitCode {
    Channel::Backdoor
        .get(STATUS_KEY)
        .map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}
