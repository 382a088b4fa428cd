//! The lines of `/etc/fstab`.

use dialhome_shared::step::Verdict;

use super::context::Context;
use super::ensure::Comparison;
use super::text_file::{Edit, Lines};
use crate::os::mountinfo::{escape, unescape};
use crate::os::systemd;
use crate::supervisor::executor::Sink;

pub const FILE: &str = "/etc/fstab";

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub device: String,
    pub path: String,
    pub kind: String,
    pub options: String,
}

impl Entry {
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_whitespace().map(unescape);
        Some(Self {
            device: fields.next().filter(|first| !first.starts_with('#'))?,
            path: fields.next()?,
            kind: fields.next().unwrap_or_else(|| "auto".to_owned()),
            options: fields.next().unwrap_or_else(|| "defaults".to_owned()),
        })
    }

    pub fn line(&self) -> String {
        let is_checked_at_boot =
            self.kind.starts_with("ext") && !self.has_option("loop") && !self.has_option("bind");
        let fields =
            [&self.device, &self.path, &self.kind, &self.options].map(|field| escape(field));
        format!(
            "{} 0 {}",
            fields.join(" "),
            if is_checked_at_boot { 2 } else { 0 }
        )
    }

    pub fn has_option(&self, option: &str) -> bool {
        self.options.split(',').any(|own| own == option)
    }
}

/// With the indexes of their lines.
pub fn find(lines: &Lines, is_meant: impl Fn(&Entry) -> bool) -> Vec<(usize, Entry)> {
    let entries = lines.iter().enumerate();
    let entries = entries.filter_map(|(index, line)| Some((index, Entry::parse(&line)?)));
    entries.filter(|(_, entry)| is_meant(entry)).collect()
}

/// systemd has made units of the old lines, and would go on acting on those.
pub fn compare(
    context: &mut Context,
    task: String,
    found: &mut Comparison,
    edit: &mut dyn FnMut(&mut Lines) -> Result<(), String>,
) -> Result<(), Verdict> {
    let mut own = Comparison::default();
    Edit::new(FILE, task).compare(context, &mut own, edit)?;
    found.wrap(own, |context, own| {
        own.mend(context)?;
        if systemd::is_running() {
            context.run_tool(&["systemctl", "daemon-reload"], Sink::Spool)?;
        }
        Ok(())
    });
    Ok(())
}
