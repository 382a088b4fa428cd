//! The packages of a simulated node.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use dialhome_shared::id::Sha256;
use dialhome_shared::inventory::{BootPhase, Kind, List, Offer};
use dialhome_shared::wire::ToServer;

use super::node::BOOT_ID;

/// The last of a node's packages, which the image lacks.
pub const OWN: &str = "libpackage1499-common";
const PACKAGES: u32 = 1500;
const IMAGES: u32 = 20;
static IMAGE: LazyLock<(String, Sha256)> = LazyLock::new(|| {
    let list = list_of("image").replace(OWN, "zlib");
    let digest = Sha256::of(list.as_bytes());
    (list, digest)
});

/// Each node is from one of 20 images, and has one in 20 of its packages at a version of its own choice, so no two lists are alike.
pub fn list_of(node: &str) -> String {
    let mut hasher = DefaultHasher::new();
    node.hash(&mut hasher);
    let mut random = fastrand::Rng::with_seed(hasher.finish());
    let image = random.u32(..IMAGES);
    let line = |number: u32| {
        let update = if random.u32(..20) == 0 {
            random.u32(1..5)
        } else {
            0
        };
        format!("libpackage{number:04}-common\t2.{image}.{number}-1+deb12u{update}\tamd64\n")
    };
    (0..PACKAGES).map(line).collect()
}

/// What each node offers when it connects: the lists of one image, and its boot.
pub fn first_offer(uptime_ms: u64) -> ToServer {
    let phase = |name: &str, start_ms, end_ms| BootPhase {
        name: name.to_owned(),
        start_ms,
        end_ms,
    };
    ToServer::Inventory(Box::new(Offer {
        lists: Kind::ALL
            .map(|kind| List {
                kind: kind.as_str().to_owned(),
                digest: Some(IMAGE.1),
                ..List::default()
            })
            .into(),
        boot_id: BOOT_ID.to_owned(),
        boot: vec![
            phase(BootPhase::KERNEL, 0, Some(1000)),
            phase(BootPhase::AGENT, uptime_ms / 2, None),
        ],
    }))
}

/// The list with this hash.
pub fn wanted(node: &str, digest: Sha256) -> Vec<ToServer> {
    match digest == IMAGE.1 {
        true => parts(&IMAGE.0),
        false => parts(&list_of(node)),
    }
}

pub fn offer(list: &str) -> ToServer {
    let list = List {
        kind: Kind::Packages.as_str().to_owned(),
        digest: Some(Sha256::of(list.as_bytes())),
        ..List::default()
    };
    ToServer::Inventory(Box::new(Offer {
        lists: vec![list],
        ..Offer::default()
    }))
}

/// Of about the size that an agent's have.
pub fn parts(list: &str) -> Vec<ToServer> {
    let lines: Vec<&str> = list.split_inclusive('\n').collect();
    let part = |lines: &[&str], is_last| ToServer::InventoryPart {
        text: lines.concat(),
        is_last,
    };
    lines
        .chunks(160)
        .map(|lines| part(lines, false))
        .chain([part(&[], true)])
        .collect()
}
