//! The agent's only `unsafe` code.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use dialhome_shared::stream::Size;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Uid};

use super::vmware::Instruction;

pub struct UserIds {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

/// What the agent and its steps make must not depend on who started it. Private files have modes of their own.
pub fn use_usual_umask() {
    umask(Mode::from_bits_truncate(0o022));
}

/// Makes the child an ordinary process: no blocked signals, no protection from the OOM killer,
/// and the given user's rights.
pub fn reset_in_child(command: &mut Command, ids: Option<UserIds>) {
    let reset = move || {
        SigSet::empty().thread_set_mask()?;
        if let Ok(score) = open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY, Mode::empty()) {
            let _ = unistd::write(score, b"0");
        }
        if let Some(UserIds { uid, gid, groups }) = &ids {
            unistd::setgroups(groups)?;
            unistd::setgid(*gid)?;
            unistd::setuid(*uid)?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(reset) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub resource: Resource,
    /// What is not given stays as it is.
    pub soft: Option<u64>,
    pub hard: Option<u64>,
}

/// As at a login, a limit that the kernel refuses is passed over.
pub fn limit_in_child(command: &mut Command, limits: Vec<Limit>) {
    let set = move || {
        for Limit {
            resource,
            soft,
            hard,
        } in &limits
        {
            let (own_soft, own_hard) = getrlimit(*resource)?;
            let hard = hard.unwrap_or(own_hard);
            let _ = setrlimit(*resource, soft.unwrap_or(own_soft).min(hard), hard);
        }
        Ok(())
    };
    // SAFETY: as in `reset_in_child`.
    unsafe { command.pre_exec(set) };
}

/// Gives the child a session of its own, on the terminal that is its stdin.
pub fn lead_terminal(command: &mut Command) {
    let lead = || {
        unistd::setsid()?;
        // SAFETY: the call takes no pointer.
        Ok(Errno::result(unsafe { nix::libc::ioctl(0, nix::libc::TIOCSCTTY, 0) }).map(drop)?)
    };
    // SAFETY: as in `reset_in_child`.
    unsafe { command.pre_exec(lead) };
}

/// Does nothing to what is no terminal.
pub fn set_window(terminal: &impl AsFd, Size { rows, columns }: Size) {
    let size = nix::pty::Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the pointer is to a live local of the type that the request reads.
    unsafe { nix::libc::ioctl(terminal.as_fd().as_raw_fd(), nix::libc::TIOCSWINSZ, &size) };
}

/// How long ago a TCP socket last carried data, or else was opened.
#[derive(Clone, Copy)]
pub struct Silence {
    pub sent_ms: u64,
    pub received_ms: u64,
    pub has_received: bool,
}

/// A copy of another process's descriptor. It needs Linux 5.6.
pub fn descriptor_of(pid: i32, number: i32) -> Option<OwnedFd> {
    use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
    let process = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    pidfd_getfd(process, number, PidfdGetfdFlags::empty()).ok()
}

/// Of another process's socket.
pub fn tcp_silence(pid: i32, descriptor: i32) -> Option<Silence> {
    use nix::libc::{IPPROTO_TCP, TCP_INFO, getsockopt};
    // Places in `struct tcp_info`, in 32-bit words.
    const LAST_DATA_SENT: usize = 11;
    const LAST_DATA_RECEIVED: usize = 13;
    const DATA_SEGMENTS_IN: usize = 38;
    let socket = descriptor_of(pid, descriptor)?;
    let mut info = [0_u32; DATA_SEGMENTS_IN + 1];
    let mut length = size_of_val(&info) as u32;
    // SAFETY: both pointers are to live locals, and the kernel writes no more than `length`.
    let result = unsafe {
        getsockopt(
            socket.as_raw_fd(),
            IPPROTO_TCP,
            TCP_INFO,
            info.as_mut_ptr().cast(),
            &mut length,
        )
    };
    (result == 0).then_some(Silence {
        sent_ms: info[LAST_DATA_SENT].into(),
        received_ms: info[LAST_DATA_RECEIVED].into(),
        has_received: info[DATA_SEGMENTS_IN] > 0,
    })
}

/// Reaps one child that has ended. nix's wrapper loses the status of one killed by a real-time signal.
pub fn reap_any() -> nix::Result<Option<(i32, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: the pointer is to a live local.
    let pid = Errno::result(unsafe { nix::libc::waitpid(-1, &mut status, nix::libc::WNOHANG) })?;
    Ok((pid > 0).then(|| (pid, ExitStatus::from_raw(status))))
}

/// Static glibc crashes when it loads the modules that `nsswitch.conf` names. Users are never
/// looked up through libc, which leaves only host names to confine.
pub fn use_builtin_resolvers() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: both are C strings that live for ever, and no other thread exists yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

/// Runs `talk` with this thread's I/O privilege raised, if the kernel allows; most hosts answer without.
pub fn with_io_privilege<T>(talk: impl FnOnce() -> T) -> T {
    let set = |_level: i32| {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the call takes no pointer.
        unsafe {
            nix::libc::syscall(nix::libc::SYS_iopl, _level)
        };
    };
    set(3);
    let result = talk();
    set(0);
    result
}

/// Exchanges eax, ebx, ecx, edx, esi and edi with VMware's backdoor. Where that does not answer the instruction,
/// a signal ends the process, so a child tries it first.
#[cfg(target_arch = "x86_64")]
pub fn call_vmware(instruction: Instruction, registers: [u32; 6]) -> [u32; 6] {
    let [mut ax, bx, mut cx, mut dx, mut si, mut di] = registers;
    let mut bx = u64::from(bx);
    macro_rules! call {
        ($instruction:literal) => {
            // SAFETY: the host changes only these registers. The compiler reserves rbx, so it is
            // swapped in and out.
            unsafe {
                std::arch::asm!(
                    "xchg rbx, r8", $instruction, "xchg rbx, r8",
                    inout("r8") bx, inout("eax") ax, inout("ecx") cx, inout("edx") dx,
                    inout("esi") si, inout("edi") di,
                    options(nostack),
                )
            }
        };
    }
    match instruction {
        Instruction::Vmcall => call!("vmcall"),
        Instruction::Vmmcall => call!("vmmcall"),
        Instruction::Port => call!("in eax, dx"),
    }
    [ax, bx as u32, cx, dx, si, di]
}

/// No other CPU offers one of these instructions.
#[cfg(not(target_arch = "x86_64"))]
pub fn call_vmware(_instruction: Instruction, _registers: [u32; 6]) -> [u32; 6] {
    [0; 6]
}
