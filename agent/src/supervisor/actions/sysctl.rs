//! `sysctl`. The kernel gets each value first, so that one which it refuses never reaches the file that a boot reads.

use std::io;
use std::path::Path;

use dialhome_shared::files::{InPlace, Location, Rights};
use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::sysctl::{Sysctl, path_of};
use dialhome_shared::text;

use crate::os::folder::{config_files, file_names};
use crate::os::systemd;
use crate::supervisor::changes::text_file::{self, Edit, Place};
use crate::supervisor::changes::{Comparison, Context};
use crate::supervisor::verdict::{failed, unmet};

const KERNEL: &str = "/proc/sys";
/// The last file counts, and distributions use names up to `99-sysctl.conf`.
const FILE: &str = "/etc/sysctl.d/99-zz-dialhome.conf";
/// systemd reads it only through that link. Other init systems, and `sysctl --system`, read it last.
const LAST_FILE: &str = "/etc/sysctl.conf";

pub fn compare(
    context: &mut Context,
    Sysctl { sysctl }: &Sysctl,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let mut settings = Vec::new();
    for (key, value) in sysctl {
        let path = path_of(key).map_err(failed)?;
        compare_kernel(key, &path, value, found)?;
        settings.push((key, path, value.trim()));
    }
    let later = config_files("sysctl.d")
        .into_iter()
        .filter(|file| file.file_name() > Path::new(FILE).file_name());
    for file in later.chain([LAST_FILE.into()]) {
        let lines = text_file::read_lines(context, &file)?;
        for (key, path, value) in &settings {
            let own = lines.iter().rev().find_map(|line| value_in(&line, path));
            let Some(other) = own.filter(|own| !InPlace::is_same_setting(own, value.as_bytes()))
            else {
                continue;
            };
            let fact = format!("{} sets {key} to {other}", file.display());
            if file != Path::new(LAST_FILE) || !systemd::is_running() {
                return Err(unmet(format!(
                    "{fact}, and wins at boot; remove that with a `line` step"
                )));
            }
            found.note(format!("{fact}, which `sysctl --system` would put back"));
        }
    }
    Edit::new(FILE, format!("keep the values in {FILE}")).compare(context, found, &mut |lines| {
        settings.iter().try_for_each(|(key, path, value)| {
            let own = lines.find(|line| value_in(line, path).is_some());
            lines.set(&own, &format!("{key} = {value}"), Place::default())
        })
    })
}

/// What a line of a `sysctl.d` file gives the setting at `path`.
fn value_in(line: &str, path: &str) -> Option<String> {
    let (key, value) = line.split_once('=')?;
    (path_of(key.trim().trim_start_matches('-')).ok()? == path).then(|| value.trim().to_owned())
}

fn compare_kernel(
    key: &str,
    path: &str,
    value: &str,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let path = Path::new(KERNEL).join(path);
    let setting = Location::find(&path).and_then(Location::existing).ok();
    let Some(setting) = setting.filter(|setting| setting.metadata.is_file()) else {
        let others = path
            .parent()
            .and_then(|folder| file_names(folder).ok())
            .unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let advice = match text::near(&name, others.iter().map(String::as_str)).first() {
            Some(near) => format!("did you mean `{near}`?"),
            None => "check the name, and load its module in an earlier step".to_owned(),
        };
        return Err(unmet(format!(
            "the kernel has no setting `{key}`; {advice}"
        )));
    };
    let Some(own) = InPlace::current_setting(&setting) else {
        return Err(failed(format!(
            "`{key}` cannot be read, so it is a trigger, not a setting; write it with `file`"
        )));
    };
    if !InPlace::is_same_setting(&own, value.as_bytes()) {
        let task = format!(
            "set {key} to {value}, in place of {}",
            own.trim().replace('\t', " ")
        );
        let key = key.to_owned();
        let value = value.to_owned();
        found.differs(task, move |context| {
            let size = value.len() as u64;
            let write = move || {
                InPlace::Setting(setting).write(
                    io::Cursor::new(value),
                    size,
                    Rights::default(),
                    true,
                )
            };
            context
                .executor
                .in_thread(write)?
                .map_err(|error| failed(format!("cannot set {key}: {error}")))
        });
    }
    Ok(())
}
