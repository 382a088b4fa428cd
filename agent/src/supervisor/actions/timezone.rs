//! `timezone`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::timezone::Timezone;

use crate::supervisor::changes::files::{self, WantedFile};
use crate::supervisor::changes::{Comparison, Context, folders};
use crate::supervisor::verdict::unmet;

const ZONES: &str = "/usr/share/zoneinfo";
const LINK: &str = "/etc/localtime";
/// Debian and its kin may also have the name here.
const NAME_FILE: &str = "/etc/timezone";

pub fn compare(
    context: &mut Context,
    Timezone { name }: &Timezone,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let zone = Path::new(ZONES).join(name);
    let mut start = [0; 4];
    if File::open(&zone)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_err()
        || start != *b"TZif"
    {
        return Err(unmet(match Path::new(ZONES).join("UTC").exists() {
            true => format!(
                "there is no time zone `{name}` in {ZONES}; check its spelling and its capitals"
            ),
            false => "this node has no time zones; install tzdata in an earlier step".to_owned(),
        }));
    }
    let target = Path::new(LINK).read_link().unwrap_or_default();
    let own = target
        .to_str()
        .and_then(|target| target.split_once("zoneinfo/"));
    let own = own
        .map(|(_, name)| name)
        .filter(|_| Path::new(LINK).exists());
    if own != Some(name) {
        let old = own
            .map(|own| format!(", in place of {own}"))
            .unwrap_or_default();
        found.differs(
            format!("set the time zone to {name}{old}"),
            move |context| folders::replace_with_link(context, Path::new(LINK), zone),
        );
    }
    if Path::new(NAME_FILE).exists() {
        files::compare(
            context,
            WantedFile::plain(NAME_FILE, format!("{name}\n")),
            found,
        )?;
    }
    Ok(())
}
