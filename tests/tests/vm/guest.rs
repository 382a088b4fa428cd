//! Debian guests under QEMU, on a network that holds only them and the test, and has no DHCP.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use dialhome_tests::network::ip;
use dialhome_tests::{Background, Folder, proxmox, run, wait_for, wait_until_within};

use crate::guestinfo::Guestinfo;
use crate::images::System;

/// For anything in the guest, a boot included.
pub const SLOW: Duration = Duration::from_secs(300);
const SEED_AS_DISK: &str = "file=seed.iso,if=virtio,format=raw,readonly=on";
const CONSOLE_LINES_SHOWN: usize = 120;
/// All after `rw` saves time under emulation. With random addresses, QEMU translates a program anew at each start.
const KERNEL_LINE: &str = "root=/dev/nvme0n1 rootwait rw \
    quiet mitigations=off cryptomgr.notests init_on_alloc=0 nokaslr norandmaps no_timer_check";

/// A machine that is not yet switched on. cloud-init stays off unless it is given a datasource.
pub struct Machine {
    system: System,
    folder: Folder,
    qemu_args: Vec<String>,
    cloud_init: &'static str,
    network: &'static str,
    guestinfo: Guestinfo,
}

impl Machine {
    /// Of Debian 12 on x86-64. Leaves `disk` unchanged.
    pub fn cloned_from(disk: &Path) -> Self {
        let folder = Folder::new();
        let format = disk.extension().unwrap().to_str().unwrap();
        run(tool(
            &folder,
            &format!("qemu-img create -f qcow2 -F {format} disk.qcow2 -b"),
        )
        .arg(disk))
        .ok();
        Self {
            system: System::Debian12,
            folder,
            qemu_args: vec![],
            cloud_init: "cloud-init=disabled",
            network: "net.ifnames=0",
            guestinfo: Guestinfo::default(),
        }
    }

    pub fn stock() -> Self {
        Self::stock_of(System::Debian12)
    }

    /// Debian 13 names its adapter after its slot.
    pub fn stock_of(system: System) -> Self {
        let machine = Self::cloned_from(&system.folder().join("stock.raw"));
        let network = if system == System::Debian13 {
            ""
        } else {
            machine.network
        };
        Self {
            system,
            network,
            ..machine
        }
    }

    /// cloud-init must find it by its label. Debian 13 gets it as a CD, and the others as a disk.
    pub fn with_disc(mut self, iso: &[u8]) -> Self {
        self.folder.write("seed.iso", iso);
        self.cloud_init = "";
        match self.system {
            System::Debian13 => self.option("-cdrom", "seed.iso"),
            _ => self.option("-drive", SEED_AS_DISK),
        }
    }

    /// As Proxmox makes one for `--cicustom vendor=…`, beside user-data of its own.
    pub fn seed_with_vendor_data(self, hostname: &str, address: &str, vendor_data: &[u8]) -> Self {
        self.folder.write("seed/vendor-data", vendor_data);
        let own = format!("#cloud-config\nhostname: {hostname}\nmanage_etc_hosts: true\n");
        self.seed(hostname, address, own.as_bytes())
    }

    /// `smbios1` is the option as `qm set` takes it.
    pub fn on_proxmox(self, smbios1: &str) -> Self {
        let fields = proxmox::fields(smbios1).into_iter();
        let fields = fields.map(|(key, value)| format!(",{key}={}", value.replace(',', ",,")));
        self.option("-smbios", &format!("type=1{}", fields.collect::<String>()))
    }

    /// Attaches a seed for cloud-init's NoCloud datasource.
    pub fn seed(mut self, hostname: &str, address: &str, user_data: &[u8]) -> Self {
        self.folder.write("seed/user-data", user_data);
        self.folder.write(
            "seed/meta-data",
            format!("instance-id: {hostname}\nlocal-hostname: {hostname}\n"),
        );
        let subnet = format!("{{type: static, address: {address}/24}}");
        self.folder.write(
            "seed/network-config",
            format!("version: 1\nconfig: [{{type: physical, name: eth0, subnets: [{subnet}]}}]\n"),
        );
        let line = "genisoimage -o seed.iso -V cidata -J -r seed";
        run(&mut tool(&self.folder, line)).ok();
        self.cloud_init = "ci.ds=NoCloud";
        self.option("-drive", SEED_AS_DISK)
    }

    pub fn on_vmware(mut self, guestinfo: &Guestinfo) -> Self {
        self.guestinfo = guestinfo.clone();
        // cloud-init takes the UUID for the instance's ID.
        self.option(
            "-smbios",
            "type=1,manufacturer=VMware,product=VMware Virtual Platform",
        )
        .option(
            "-uuid",
            &format!("42000000-0000-0000-0000-{:012x}", fastrand::u32(..)),
        )
    }

    pub fn with_vmware_datasource(mut self) -> Self {
        self.cloud_init = "ci.ds=VMware";
        self
    }

    /// In the order that cloud-init had before 25.1.
    pub fn with_ovf_and_vmware_datasources(mut self) -> Self {
        self.cloud_init = "ci.ds=OVF,VMware";
        self
    }

    /// The adapter is named after its slot. Nothing configures it, so the boot would wait two minutes for that.
    pub fn without_eth0(mut self) -> Self {
        self.network = "systemd.mask=systemd-networkd-wait-online.service";
        self
    }

    /// The guest has it as `/dev/disk/by-id/virtio-NAME`.
    pub fn with_empty_disk(self, name: &str) -> Self {
        run(&mut tool(&self.folder, &format!("truncate -s 64M {name}"))).ok();
        let drive = format!("file={name},if=none,id={name},format=raw,cache=unsafe");
        self.option("-drive", &drive).option(
            "-device",
            &format!("virtio-blk-pci,drive={name},serial={name}"),
        )
    }

    pub fn credential(self, name: &str, value: &str) -> Self {
        self.option(
            "-smbios",
            &format!("type=11,value=io.systemd.credential:{name}={value}"),
        )
    }

    fn option(mut self, name: &str, value: &str) -> Self {
        self.qemu_args.extend([name, value].map(str::to_owned));
        self
    }

    pub fn boot(self) -> Guest {
        static GUESTS: AtomicU8 = AtomicU8::new(1);
        let number = GUESTS.fetch_add(1, Ordering::Relaxed);
        ip(&format!("tuntap add tap{number} mode tap"));
        ip(&format!("link set tap{number} master switch up"));

        // KVM hangs on some machines that offer it.
        let (computer, console) = match (self.system, std::env::var_os("DIALHOME_TEST_KVM")) {
            (System::Arm64, _) => (
                "aarch64 -machine virt -cpu cortex-a57 -accel tcg",
                "ttyAMA0",
            ),
            (_, Some(_)) => ("x86_64 -accel kvm", "ttyS0"),
            (_, None) => ("x86_64 -accel tcg", "ttyS0"),
        };
        // With no room for a second CPU, QEMU 7 drops the guest's memory barriers, and its disk can stall for good.
        let line = format!(
            "qemu-system-{computer} -smp 1,maxcpus=2 -m 512
             -nodefaults -display none -device virtio-rng-pci
             -drive file=disk.qcow2,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=1
             -netdev tap,id=net,ifname=tap{number},script=no,downscript=no
             -device virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{number:02x}
             -serial file:console -serial unix:guestinfo,server,nowait -monitor unix:monitor,server,nowait"
        );
        let mut qemu = tool(&self.folder, &line);
        qemu.arg("-kernel")
            .arg(self.system.folder().join("kernel"))
            .args(&self.qemu_args);
        let initrd = self.system.folder().join("initrd");
        if initrd.exists() {
            qemu.arg("-initrd").arg(initrd);
        }
        qemu.args([
            "-append",
            &format!(
                "{KERNEL_LINE} console={console} {} {}",
                self.network, self.cloud_init
            ),
        ]);
        let (process, monitor) = switch_on(&mut qemu, &self.folder, &self.guestinfo);
        Guest {
            qemu: process,
            command: qemu,
            monitor,
            guestinfo: self.guestinfo,
            folder: self.folder,
        }
    }
}

/// Returns QEMU and its monitor.
fn switch_on(
    command: &mut Command,
    folder: &Folder,
    guestinfo: &Guestinfo,
) -> (Background, UnixStream) {
    let mut qemu = Background::start(command.stdin(Stdio::null()));
    let [monitor, port] = ["monitor", "guestinfo"].map(|socket| {
        wait_for("QEMU starts", || {
            assert!(qemu.is_running(), "QEMU ended as it started");
            UnixStream::connect(folder.join(socket)).ok()
        })
    });
    guestinfo.serve(port);
    (qemu, monitor)
}

fn tool(folder: &Folder, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(folder.root());
    command
}

pub struct Guest {
    qemu: Background,
    command: Command,
    monitor: UnixStream,
    pub guestinfo: Guestinfo,
    folder: Folder,
}

impl Guest {
    /// Presses the reset button: whatever the guest has not synced is lost.
    pub fn reset(&mut self) {
        self.monitor.write_all(b"system_reset\n").unwrap();
    }

    /// Loses the same as a reset, and empties the console. An emulated guest boots much sooner in a new QEMU.
    pub fn cut_power(&mut self) {
        self.monitor.write_all(b"quit\n").unwrap();
        self.power_on_again();
    }

    /// Waits until it is off first.
    pub fn power_on_again(&mut self) {
        self.wait_for_power_off();
        (self.qemu, self.monitor) = switch_on(&mut self.command, &self.folder, &self.guestinfo);
    }

    /// Waits until the guest has switched itself off, and returns its disk.
    pub fn wait_for_power_off(&mut self) -> PathBuf {
        wait_until_within(SLOW, "the guest powers off", || !self.qemu.is_running());
        self.folder.join("disk.qcow2")
    }

    pub fn console(&self) -> String {
        self.folder.read("console")
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = self.console();
            let lines: Vec<&str> = console.lines().collect();
            eprintln!("--- the guest's console");
            for line in &lines[lines.len().saturating_sub(CONSOLE_LINES_SHOWN)..] {
                eprintln!("{}", dialhome_shared::text::harmless(line));
            }
        }
    }
}
