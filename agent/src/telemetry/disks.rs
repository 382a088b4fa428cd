//! Chooses the block devices whose traffic is the machine's, so that no request counts twice.

/// No hardware, or on top of a filesystem or pool, where the kernel names no device below.
const NO_DISKS: [&str; 7] = ["loop", "ram", "zram", "dm-", "md", "sr", "zd"];

/// Whether it passes its requests on to other devices, as bcache and DRBD do.
pub fn is_stacked(name: &str) -> bool {
    let below = std::fs::read_dir(format!("/sys/block/{}/slaves", name.replace('/', "!")));
    below.is_ok_and(|mut devices| devices.next().is_some())
}

/// `names` are in the kernel's order, where a disk comes just before its partitions.
pub fn counted<'a>(names: &[&'a str], is_stacked: impl Fn(&str) -> bool) -> Vec<&'a str> {
    let mut whole: Vec<&str> = Vec::new();
    for name in names {
        if !whole.last().is_some_and(|disk| is_partition(name, disk)) {
            whole.push(name);
        }
    }
    let reached_by_paths: Vec<String> = whole
        .iter()
        .filter_map(|name| nvme_disk_behind(name))
        .collect();
    whole.retain(|name| {
        !NO_DISKS.iter().any(|prefix| name.starts_with(prefix))
            && !reached_by_paths.iter().any(|disk| disk == name)
            && !is_stacked(name)
    });
    whole
}

fn is_partition(name: &str, disk: &str) -> bool {
    let gap = if disk.ends_with(|last: char| last.is_ascii_digit()) {
        "p"
    } else {
        ""
    };
    let number = name
        .strip_prefix(disk)
        .and_then(|rest| rest.strip_prefix(gap));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// `nvme0c1n2` is a path to `nvme0n2`. Every kernel counts on the paths, and newer ones on the disk too.
fn nvme_disk_behind(path: &str) -> Option<String> {
    let (subsystem, rest) = path.strip_prefix("nvme")?.split_once('c')?;
    Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lowest_device_of_a_stack_counts() {
        let names = "sda sda1 sda2 sdaa bcache0 bcache0p1 drbd1 zd16 dm-0 nvme0c0n1 nvme0c1n1 nvme0n1 nvme0n1p1 nvme1n1";
        let names: Vec<&str> = names.split(' ').collect();
        let found = counted(&names, |name| ["bcache0", "drbd1"].contains(&name));
        assert_eq!(found, ["sda", "sdaa", "nvme0c0n1", "nvme0c1n1", "nvme1n1"]);
    }
}
