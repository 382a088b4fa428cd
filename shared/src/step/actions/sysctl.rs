//! `sysctl`: settings of the kernel, now and at every boot.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{Map, OneLine, text_kind};
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, action_keys};
use crate::text;

text_kind!(Setting: Name, path_of);

/// Below `/proc/sys`. As for `sysctl` itself, the first of `.` and `/` separates, and the other stands for a dot.
pub fn path_of(key: &str) -> Result<String, String> {
    let swapped = |sign| match sign {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    let path: String = match key.chars().find(|sign| matches!(sign, '.' | '/')) {
        Some('.') => key.chars().map(swapped).collect(),
        _ => key.to_owned(),
    };
    let is_bad = |part: &str| {
        matches!(part, "" | "." | "..") || part.contains(['*', '?', '[', '=', '#', ';'])
    };
    if !path.contains('/') || path.split('/').any(is_bad) {
        return Err(format!(
            "`{}` is not the name of one setting, such as vm.swappiness",
            text::shorten(key, 80)
        ));
    }
    Ok(path)
}

action_keys! {
    pub struct Sysctl as "sysctl" {
        /// By name.
        sysctl: Vec<(String, String)> = Map<Setting, OneLine>,
    }
}

impl Definition for Template {
    type Action = Sysctl;
    const KEY: Key = optional(
        "sysctl",
        Shape::Entries,
        "Sets kernel parameters, now and at every boot.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        Self::read_keys(reader)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Sysctl, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[])
    }
}
