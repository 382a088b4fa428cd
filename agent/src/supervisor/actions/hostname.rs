//! `hostname`.

use std::path::Path;

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::hostname::Hostname;
use nix::unistd::{gethostname, sethostname};

use crate::os::cloud_init::KEEP_HOSTNAME_FILE;
use crate::supervisor::changes::files::{self, WantedFile};
use crate::supervisor::changes::text_file::{Edit, Place};
use crate::supervisor::changes::{Comparison, Context};
use crate::supervisor::verdict::failed;

const FILE: &str = "/etc/hostname";

pub fn compare(
    context: &mut Context,
    Hostname { name }: &Hostname,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let own =
        gethostname().map_err(|error| failed(format!("cannot read the hostname: {error}")))?;
    if own != name.as_str() {
        let name = name.clone();
        found.differs(
            format!("set the hostname to {name}, in place of {}", own.display()),
            move |_| {
                sethostname(name)
                    .map_err(|error| failed(format!("cannot set the hostname: {error}")))
            },
        );
    }
    Edit::new(FILE, format!("put {name} into {FILE}")).compare(context, found, &mut |lines| {
        let names = lines.find(|line| !line.trim().is_empty() && !line.starts_with('#'));
        lines.set(
            names.first().map_or(&[], std::slice::from_ref),
            name,
            Place::default(),
        )
    })?;
    if Path::new(KEEP_HOSTNAME_FILE)
        .parent()
        .is_some_and(Path::is_dir)
    {
        files::compare(
            context,
            WantedFile::plain(KEEP_HOSTNAME_FILE, "preserve_hostname: true\n"),
            found,
        )?;
    }
    Ok(())
}
