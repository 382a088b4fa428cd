//! What one thread is doing, from `/proc`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::libc;

use crate::inspection::files::read_system;

/// Of a process's threads, the one whose wait comes first here speaks for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Stopped,
    /// With the path, where the call has one.
    Mount(String),
    Memory,
    Disk,
    Running,
    Lock(String),
    Fifo(String),
    /// With the target of the descriptor.
    Read(String),
    Write(String),
    Child,
    Sleep,
    /// Any of several descriptors, or another thread.
    Event,
}

/// Parts of the names of the kernel's functions in which a thread waits.
const FOR_MOUNT: [&str; 8] = [
    "request_wait_answer",
    "fuse_",
    "rpc_wait",
    "nfs",
    "ceph",
    "cifs",
    "wait_for_response",
    "percpu_rwsem",
];
const FOR_MEMORY: [&str; 4] = ["over_high", "swap", "reclaim", "shrink"];

/// `folder` is such as `/proc/12/task/13`. `None` once it has ended.
pub fn wait_of(folder: &str) -> Option<Wait> {
    let state = read_system(&format!("{folder}/stat"))
        .rsplit(") ")
        .next()?
        .chars()
        .next()?;
    let function = read_system(&format!("{folder}/wchan"));
    let is_in = |names: &[&str]| names.iter().any(|name| function.contains(name));
    let call = Call::of(folder);
    Some(match state {
        'Z' | 'X' => return None,
        'T' | 't' => Wait::Stopped,
        'R' => Wait::Running,
        _ if is_in(&FOR_MOUNT) => Wait::Mount(call.path()),
        // The parent of a vfork is as deaf to signals as one that waits for a disk.
        _ if is_in(&["do_wait", "kernel_clone", "fork"]) => Wait::Child,
        'D' if is_in(&FOR_MEMORY) => Wait::Memory,
        'D' => Wait::Disk,
        _ if is_in(&["wait_for_partner", "fifo_open"]) => Wait::Fifo(call.path()),
        _ => match call.number {
            libc::SYS_flock | libc::SYS_fcntl => Wait::Lock(call.descriptor()),
            libc::SYS_read | libc::SYS_readv => Wait::Read(call.descriptor()),
            libc::SYS_write | libc::SYS_writev => Wait::Write(call.descriptor()),
            libc::SYS_wait4 | libc::SYS_waitid => Wait::Child,
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => Wait::Sleep,
            _ if is_in(&["nanosleep"]) => Wait::Sleep,
            _ => Wait::Event,
        },
    })
}

/// How long it has been ready to run without a CPU, in all its life.
pub fn cpu_wait_ms(folder: &str) -> u64 {
    let figures = read_system(&format!("{folder}/schedstat"));
    let nanoseconds = figures
        .split(' ')
        .nth(1)
        .and_then(|wait| wait.parse::<u64>().ok());
    nanoseconds.unwrap_or(0) / 1_000_000
}

/// The system call that it is in. An agent that is not root may be refused this.
struct Call<'a> {
    folder: &'a str,
    number: libc::c_long,
    arguments: [u64; 2],
}

impl<'a> Call<'a> {
    fn of(folder: &'a str) -> Self {
        let text = read_system(&format!("{folder}/syscall"));
        let mut words = text.split(' ');
        let number = words.next().and_then(|number| number.parse().ok());
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Self {
            folder,
            number: number.unwrap_or(-1),
            arguments: [argument().unwrap_or(u64::MAX), argument().unwrap_or(0)],
        }
    }

    fn link(&self, entry: &str) -> String {
        let target = fs::read_link(format!("{}/{entry}", self.folder)).unwrap_or_default();
        target.to_string_lossy().into_owned()
    }

    fn descriptor(&self) -> String {
        self.link(&format!("fd/{}", self.arguments[0]))
    }

    /// Memory is read only where the call's argument is a path.
    fn path(&self) -> String {
        let address = match self.number {
            libc::SYS_openat | libc::SYS_newfstatat | libc::SYS_statx | libc::SYS_mkdirat => {
                self.arguments[1]
            }
            libc::SYS_statfs | libc::SYS_chdir => self.arguments[0],
            _ => return self.descriptor(),
        };
        let mut bytes = [0; 1024];
        let _ = File::open(format!("{}/mem", self.folder))
            .and_then(|memory| memory.read_at(&mut bytes, address));
        let path =
            String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default());
        match path.starts_with('/') {
            true => path.into_owned(),
            false => format!("{}/{path}", self.link("cwd")),
        }
    }
}
