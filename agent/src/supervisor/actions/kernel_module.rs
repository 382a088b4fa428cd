//! `kernel_module`.

use std::path::Path;

use dialhome_shared::step::Verdict;
use dialhome_shared::step::actions::kernel_module::KernelModule;

use crate::os::folder::config_files;
use crate::supervisor::changes::text_file::{self, Edit, Place};
use crate::supervisor::changes::{Comparison, Context};
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::{last_line, unmet};

const FILE: &str = "/etc/modules-load.d/dialhome.conf";

/// `-` and `_` are the same in a module's name.
fn plain(name: &str) -> String {
    name.trim().replace('-', "_")
}

pub fn compare(
    context: &mut Context,
    KernelModule { name }: &KernelModule,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    for name in name {
        check_is_allowed(context, name)?;
        if !is_loaded(context, name)? {
            found.differs_until_run(format!("load the module {name}"), &["modprobe", name]);
        }
    }
    Edit::new(FILE, format!("list the modules in {FILE}")).compare(context, found, &mut |lines| {
        name.iter().try_for_each(|name| {
            match lines.find(|line| plain(line) == plain(name)).is_empty() {
                true => lines.insert(Place::default(), &[name]),
                false => Ok(()),
            }
        })
    })
}

/// One that is built in counts. modprobe knows those, and aliases too.
fn is_loaded(context: &mut Context, name: &str) -> Result<bool, Verdict> {
    if Path::new("/sys/module").join(plain(name)).exists() {
        return Ok(true);
    }
    context.need_tool("modprobe", "kmod")?;
    let exit = context.tool(&["modprobe", "--dry-run", "--verbose", name], Sink::Quiet)?;
    if exit.code != 0 {
        return Err(unmet(format!(
            "the kernel has no module `{name}`: {}",
            last_line(&exit.output)
        )));
    }
    Ok(!exit
        .unmasked
        .lines()
        .any(|line| line.starts_with("insmod ") || line.starts_with("install ")))
}

/// modprobe would load it now, but a boot would not.
fn check_is_allowed(context: &mut Context, name: &str) -> Result<(), Verdict> {
    let forbids = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["blacklist", other] => plain(other) == plain(name),
        ["install", other, command] => {
            plain(other) == plain(name)
                && matches!(command.rsplit('/').next(), Some("true" | "false"))
        }
        _ => false,
    };
    for file in config_files("modprobe.d") {
        if !text_file::read_lines(context, &file)?
            .find(forbids)
            .is_empty()
        {
            return Err(unmet(format!(
                "{} forbids the module `{name}`; remove that with a `line` step",
                file.display()
            )));
        }
    }
    Ok(())
}
