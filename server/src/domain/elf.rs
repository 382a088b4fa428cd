//! Tells what kind of program an agent is.

use dialhome_shared::api::AgentBinary;
use dialhome_shared::id::Sha256;

/// Reads the ELF header. A program that names an interpreter is not static.
pub fn describe(elf: &[u8], sha256: Sha256) -> Option<AgentBinary> {
    const PT_INTERP: usize = 3;
    let field = |at: usize, length: usize| {
        Some(
            elf.get(at..at.checked_add(length)?)?
                .iter()
                .rev()
                .fold(0, |sum, byte| sum << 8 | usize::from(*byte)),
        )
    };
    elf.strip_prefix(b"\x7fELF\x02\x01")?;
    let arch = match field(0x12, 2)? {
        62 => "x86_64",
        183 => "aarch64",
        243 => "riscv64",
        _ => return None,
    };
    let table = field(0x20, 8)?;
    let entry_size = field(0x36, 2)?;
    let entries = field(0x38, 2)?;
    let is_static = (0..entries)
        .all(|entry| field(table.saturating_add(entry * entry_size), 4) != Some(PT_INTERP));
    Some(AgentBinary {
        arch: arch.to_owned(),
        sha256,
        is_static,
    })
}
