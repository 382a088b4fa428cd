//! Finds out whether this is a VMware guest, and which instructions reach its host.

const VENDOR: &str = "/sys/class/dmi/id/sys_vendor";
const HYPERVISOR_LEAF: u32 = 0x4000_0000;
const FEATURES_LEAF: u32 = 0x4000_0010;

/// An instruction that VMware's backdoor answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    Vmcall,
    Vmmcall,
    /// `in`, on an I/O port that a host or a locked-down kernel may have closed.
    Port,
}

/// Those that this CPU offers, best first. There are none unless it names VMware as its hypervisor.
pub fn instructions() -> &'static [Instruction] {
    offered(&cpuid)
}

/// On arm64 only the firmware tells.
pub fn is_guest() -> bool {
    !instructions().is_empty()
        || std::fs::read(VENDOR).is_ok_and(|vendor| vendor.starts_with(b"VMware"))
}

/// `cpuid` gives eax, ebx, ecx and edx for a leaf.
fn offered(cpuid: &dyn Fn(u32) -> [u32; 4]) -> &'static [Instruction] {
    use Instruction::{Port, Vmcall, Vmmcall};
    let has_hypervisor = cpuid(1)[2] >> 31 == 1;
    let [last_leaf, vendor @ ..] = cpuid(HYPERVISOR_LEAF);
    if !has_hypervisor || vendor.map(u32::to_le_bytes).as_flattened() != b"VMwareVMware" {
        return &[];
    }
    match cpuid(FEATURES_LEAF)[2] & 0b11 {
        _ if last_leaf < FEATURES_LEAF => &[Port],
        0b00 => &[Port],
        0b01 => &[Vmmcall, Port],
        _ => &[Vmcall, Port],
    }
}

#[cfg(target_arch = "x86_64")]
fn cpuid(leaf: u32) -> [u32; 4] {
    let found = std::arch::x86_64::__cpuid(leaf);
    [found.eax, found.ebx, found.ecx, found.edx]
}

#[cfg(not(target_arch = "x86_64"))]
fn cpuid(_leaf: u32) -> [u32; 4] {
    [0; 4]
}

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    /// The leaves and bits are those of `x86cpuid.h` and `backdoor.c` in open-vm-tools 12.5.
    #[test]
    fn the_cpu_says_which_instructions_to_try() {
        const VMWARE: [u32; 3] = [0x6177_4D56, 0x4D56_6572, 0x6572_6177];
        const KVM: [u32; 3] = [0x4B4D_564B, 0x564B_4D56, 0x4D];
        let cases: [(_, _, _, _, &[_]); 7] = [
            (1 << 31, VMWARE, 0x4000_0010, 2, &[Vmcall, Port]),
            (1 << 31, VMWARE, 0x4000_0010, 1, &[Vmmcall, Port]),
            (1 << 31, VMWARE, 0x4000_0011, 7, &[Vmcall, Port]),
            (1 << 31, VMWARE, 0x4000_0010, 4, &[Port]),
            (1 << 31, VMWARE, 0x4000_0000, 3, &[Port]),
            (1 << 31, KVM, 0x4000_0010, 3, &[]),
            (0, VMWARE, 0x4000_0010, 3, &[]),
        ];
        for (flags, [ebx, ecx, edx], last_leaf, features, expected) in cases {
            let cpuid = |leaf| match leaf {
                1 => [0, 0, flags, 0],
                0x4000_0000 => [last_leaf, ebx, ecx, edx],
                0x4000_0010 => [2_000_000, 66_000, features, 0],
                other => unreachable!("leaf {other}"),
            };
            assert_eq!(offered(&cpuid), expected);
        }
    }
}
