//! Which filesystems are listed, and which of them are a cause.

use std::process::Command;

use dialhome_tests::{Folder, Server, has_program, is_root, require, run, wait_for, wait_until};
use serde_json::Value;

use crate::rig::{Rig, beside_others};

/// Runs a program with the image that `$MOUNT` mounts as its root, and this machine's folders bound into it.
const IN_IMAGE: &str = r#"cd "$WORK"; eval "$MOUNT"
for name in $(ls skeleton); do [ -L "skeleton/$name" ] || mount --rbind "/$name" "root/$name"; done
exec chroot root "$@""#;

const IMAGES: &str = r#"mkdir skeleton root lower empty
for path in /*; do
  if [ -L "$path" ]; then cp -P "$path" skeleton; elif [ -d "$path" ] && [ "$path" != /lost+found ]; then mkdir "skeleton$path"; fi
done
mksquashfs skeleton squashfs.img -quiet
mkfs.erofs --quiet erofs.img skeleton
mke2fs -q -t ext4 -m 50 -d skeleton ext4.img 1M
head -c 600k /dev/urandom >filling
debugfs -w -R 'write filling filling' ext4.img"#;

/// Those under `folder`, by their path in it.
fn listed(server: &Server, folder: &Folder) -> Vec<String> {
    let sample = server
        .api()
        .list("/v1/nodes/n1/metrics")
        .pop()
        .unwrap_or_default();
    let mounts = sample["filesystems"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|found| &found["mount"]);
    mounts
        .filter_map(Value::as_str)
        .filter_map(|mount| mount.strip_prefix(&folder.path("")))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_root_that_is_a_read_only_image_is_not_a_full_disk() {
    if !require(
        "root, mksquashfs and mkfs.erofs",
        is_root() && has_program("mksquashfs") && has_program("mkfs.erofs"),
    ) {
        return;
    }
    let _turn = beside_others();
    let server = Server::start();
    let work = Folder::new();
    run(Command::new("sh")
        .args(["-ec", IMAGES])
        .current_dir(work.root()))
    .ok();
    for (name, mount) in [
        ("squashfs", "mount -o loop squashfs.img root"),
        ("erofs", "mount -o loop,ro erofs.img root"),
        // As composefs is.
        (
            "overlay",
            "mount -o loop,ro erofs.img lower; mount -t overlay -o lowerdir=lower:empty image root",
        ),
        ("ext4", "mount -o loop,ro ext4.img root"),
    ] {
        let agent = server
            .agent(name)
            .under(&["unshare", "--mount", "sh", "-ec", IN_IMAGE, "sh"]);
        let _agent = server.admit(agent.env("WORK", &work.path("")).env("MOUNT", mount));
        let sample = wait_for("it has a sample", || {
            server
                .api()
                .list(&format!("/v1/nodes/{name}/metrics"))
                .pop()
        });
        let failed = server
            .cli(&[
                "run",
                name,
                "--detach",
                "--",
                "stat -f -c 'free: %a' /; exit 1",
            ])
            .ok()
            .line();
        server.finish(&failed);
        server.cli(&["logs", &failed]).prints("free: 0\n");
        server.why(&failed).is(&[]);
        server
            .why(name)
            .lacks("disk_full")
            .lacks("inodes_exhausted")
            .lacks("disk_read_only");
        assert!(sample["disk_used_bytes"].is_null(), "{sample}");
        let scraped = String::from_utf8(server.api().get("/metrics").body).unwrap();
        assert!(!scraped.contains("mountpoint=\"/\""), "{scraped}");
        let root = &server.node(name)["facts"]["disks"][0];
        assert_eq!([&root["mount"], &root["filesystem"]], ["/", name]);
    }
}

#[test]
fn a_filesystem_that_errors_made_read_only_is_named_but_not_one_that_was_remounted() {
    Rig::shared(|rig| {
        let make = "for name in ill meant; do mkdir $name; mke2fs -q -t ext4 $name.img 4M; \
                    mount -o loop,errors=remount-ro $name.img $name; done";
        rig.shell(&format!(
            "{make}; mkdir bound; mount --bind meant bound; mount -o remount,ro meant"
        ))
        .ok();
        wait_until("the writable one is listed", || {
            listed(&rig.server, &rig.work) == ["ill"]
        });
        rig.why("run: touch WORK/bound/a")
            .is(&["mounted_read_only"]);
        rig.server.why("n1").lacks("disk_read_only");

        rig.shell("echo test >/sys/fs/ext4/$(basename $(findmnt -no SOURCE ill))/trigger_fs_error")
            .ok();
        rig.why("run: touch WORK/ill/a")
            .is(&["disk_read_only"])
            .has("disk_read_only", "/ill has become read-only");
        rig.why("run: touch WORK/bound/a")
            .is(&["mounted_read_only"]);
        rig.why("run: ls WORK/ill/a").is(&["file_missing"]);
        wait_until("the node shows it", || {
            rig.server.why("n1").codes().contains(&"disk_read_only")
        });
        let scraped = String::from_utf8(rig.server.api().get("/metrics").body).unwrap();
        let is_told = |line: &str| {
            line.starts_with("node_filesystem_readonly")
                && line.contains("/ill\",fstype=\"ext4\"} 1 ")
        };
        assert!(scraped.lines().any(is_told), "{scraped}");
    });
}

#[test]
fn a_disk_is_listed_once_however_many_pods_have_it() {
    let mounts = r#"mke2fs -q -t ext4 data.img 4M; mke2fs -q -t ext4 claim.img 4M
        mkdir -p data covered/below image last
        mount -o loop data.img data
        claim=kubelet/pods/0/volumes/kubernetes.io~csi/claim; mkdir -p $claim; mount -o loop claim.img $claim
        for pod in {1..20}; do
          volumes=kubelet/pods/$pod/volumes
          mkdir -p data/$pod/{upper,work} runtime/$pod/rootfs $volumes/kubernetes.io~{projected,local-volume}/a
          mount -t overlay -o lowerdir=image,upperdir=data/$pod/upper,workdir=data/$pod/work overlay runtime/$pod/rootfs
          mount -t tmpfs secrets $volumes/kubernetes.io~projected/a
          mount --bind data/$pod $volumes/kubernetes.io~local-volume/a
        done
        mount -t tmpfs -o size=1M a covered/below; mount -t tmpfs -o size=1M b covered; mkdir covered/below
        mount -t tmpfs -o size=1M c last; head -c 900k /dev/zero >last/a"#;
    Rig::shared(|rig| {
        rig.shell(mounts).ok();
        let found = wait_for("a sample has the last mount", || {
            Some(listed(&rig.server, &rig.work)).filter(|found| found.contains(&"last".to_owned()))
        });
        assert_eq!(
            found,
            [
                "covered",
                "data",
                "kubelet/pods/0/volumes/kubernetes.io~csi/claim",
                "last"
            ]
        );
    });
}
