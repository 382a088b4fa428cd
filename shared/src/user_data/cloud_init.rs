//! User-data for cloud-init, alone or beside the user's own.

use super::address::Address;
use super::mime::{self, Part};
use super::{JoinSettings, script};

/// In bytes before any base64; OpenStack counts 65,535 after it.
const LIMITS: [(&str, usize); 6] = [
    ("EC2", 16 << 10),
    ("Hetzner", 32 << 10),
    ("OpenStack", 65_535 / 4 * 3),
    ("Azure", 65_535),
    ("DigitalOcean", 64 << 10),
    ("GCE", 256 << 10),
];

/// `bootcmd` and boothooks run at every boot, so a machine that lost power half-way still joins.
pub fn document(
    join_settings: &JoinSettings,
    baked: bool,
    address: &Address,
    own: &[Part],
) -> String {
    around(&script::for_cloud_init(join_settings, baked, address), own)
}

/// For the guestinfo key `place`.
pub fn document_for_vmware(
    join_settings: &JoinSettings,
    address: &Address,
    place: &str,
    own: &[Part],
) -> String {
    around(
        &script::for_vmware(join_settings, address, place, !own.is_empty()),
        own,
    )
}

fn around(script: &str, own: &[Part]) -> String {
    if own.is_empty() {
        // One text rather than `[sh, -c, …]`, which would put the token on a command line.
        let lines: String = script.lines().flat_map(|line| ["  ", line, "\n"]).collect();
        return format!("#cloud-config\nbootcmd:\n- |\n{lines}");
    }
    // A boothook takes no part in the merging of cloud-configs, so it neither displaces nor is displaced.
    let mut ours = Part::new(
        "text/cloud-boothook",
        format!("#cloud-boothook\n#!/bin/sh\n{script}").into(),
    );
    ours.headers.push((
        "Content-Disposition".into(),
        "attachment; filename=\"dialhome-bootstrap\"".into(),
    ));
    mime::write(&[&[ours], own].concat())
}

pub fn size_warning(document: &str) -> Option<String> {
    let size = document.len();
    let passed = LIMITS.iter().filter(|(_, limit)| size > *limit);
    let passed: Vec<String> = passed
        .map(|(provider, limit)| format!("{provider} ({limit})"))
        .collect();
    (!passed.is_empty()).then(|| {
        format!(
            "the user-data has {size} bytes, over the limit of {}; compress it with gzip where the provider \
             takes that, or move the work into a plan",
            passed.join(", ")
        )
    })
}

#[cfg(test)]
mod tests {
    use crate::api::AgentBinary;
    use crate::id::Sha256;

    use super::*;
    use crate::user_data::route::Route;

    #[test]
    fn the_document_is_small_even_with_a_proxy_and_a_4096_bit_ca() {
        let urls = ["https://a.example:8443", "https://[2001:db8::1]:8443"]
            .map(|url| url.parse().unwrap());
        let agents = ["x86_64", "aarch64", "a'; reboot '"].map(|arch| AgentBinary {
            arch: arch.into(),
            sha256: Sha256::of(arch.as_bytes()),
            is_static: true,
        });
        let body = ("A".repeat(64) + "\r\n").repeat(30);
        let join_settings = JoinSettings {
            urls: urls.into(),
            agents: agents.into(),
            ca: Some(format!(
                "Főtanúsítvány\n-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n"
            )),
            token: format!(
                "dh1-{}-{}-{}",
                "01".repeat(6),
                "02".repeat(16),
                "03".repeat(32)
            )
            .parse()
            .unwrap(),
            route: Route::new(
                Some("http://ann:hunter2@proxy.example:3128"),
                Some("a.example"),
            )
            .unwrap(),
        };
        let document = document(&join_settings, false, &Address::default(), &[]);
        assert!(
            document.is_ascii() && document.len() <= 8 << 10,
            "{}",
            document.len()
        );
        assert!(document.contains(&format!("aarch64={}", join_settings.agents[1].sha256)));
        assert!(document.contains(&format!(
            "ca = \"-----BEGIN CERTIFICATE----- {} ",
            "A".repeat(1920)
        )));
        assert!(
            document.contains("direct='https://a.example:8443'") && !document.contains("reboot")
        );
        assert_eq!(
            document.matches(&join_settings.token.to_string()).count(),
            1
        );
    }

    #[test]
    fn only_the_limits_that_are_passed_are_named() {
        assert_eq!(size_warning(&"x".repeat(16_384)), None);
        assert!(
            size_warning(&"x".repeat(32_769))
                .unwrap()
                .contains("of EC2 (16384), Hetzner (32768);")
        );
    }
}
