//! An account's right to use sudo, which is one file of its own in `sudoers.d`.

use std::path::{Path, PathBuf};

use dialhome_shared::step::actions::account::Sudo;
use dialhome_shared::step::{Command, Verdict};

use crate::supervisor::changes::files::{self, WantedFile};
use crate::supervisor::changes::{Comparison, Context, Ownership, text_file};
use crate::supervisor::executor::Sink;
use crate::supervisor::verdict::unmet;

const FOLDER: &str = "/etc/sudoers.d";
/// openSUSE keeps the second.
const MAIN_FILES: [&str; 2] = ["/etc/sudoers", "/usr/etc/sudoers"];

/// sudo passes over a file with a dot in its name. The last rule that fits counts, hence the start.
fn file(name: &str) -> PathBuf {
    Path::new(FOLDER).join(format!("zz-dialhome-{}", name.replace('.', "%2e")))
}

pub fn check_is_usable(context: &mut Context) -> Result<(), Verdict> {
    context.need_tool("visudo", "sudo")?;
    let main = MAIN_FILES.iter().map(Path::new).find(|file| file.exists());
    let lines = text_file::read_lines(context, main.unwrap_or(Path::new(MAIN_FILES[0])))?;
    let includes = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        matches!(words[..], ["@includedir" | "#includedir", folder] if Path::new(folder) == Path::new(FOLDER))
    };
    match lines.find(includes).is_empty() {
        true => Err(unmet(format!(
            "sudo would not read the rule; add `@includedir {FOLDER}` to /etc/sudoers"
        ))),
        false => Ok(()),
    }
}

pub fn compare(
    context: &mut Context,
    name: &str,
    wanted: &Sudo,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    let Sudo::Rule(rule) = wanted else {
        if file(name).exists() {
            return compare_absent(context, name, found);
        }
        return check_has_no_other_rule(context, name);
    };
    let file = WantedFile {
        ownership: Ownership::default().with_mode(Some(0o440)),
        validate: Some(Command::Argv(["visudo", "-cqf"].map(str::to_owned).into())),
        // In quotes, or a name in capitals would be an alias.
        ..WantedFile::plain(file(name), format!("\"{name}\" {rule}\n"))
    };
    files::compare(context, file, found)
}

pub fn compare_absent(
    context: &mut Context,
    name: &str,
    found: &mut Comparison,
) -> Result<(), Verdict> {
    files::compare_absent(context, &file(name), found)
}

fn check_has_no_other_rule(context: &mut Context, name: &str) -> Result<(), Verdict> {
    if context.has_tool("sudo")
        && context
            .tool(&["sudo", "-n", "-l", "-U", name], Sink::Quiet)?
            .unmasked
            .contains("may run")
    {
        return Err(unmet(format!(
            "`{name}` may use sudo by a group or a rule that is not this step's; `sudo -l -U {name}` shows it"
        )));
    }
    Ok(())
}
