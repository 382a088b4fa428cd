//! `kernel_module`: loads modules, now and at every boot.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{List, text_kind};
use crate::step::syntax::{Definition, Effect, Properties, Reader, Renderer, action_keys};
use crate::text;

text_kind!(Module: Name, module);

fn module(name: &str) -> Result<(), String> {
    if name
        .chars()
        .all(|sign| sign.is_ascii_alphanumeric() || "_-".contains(sign))
    {
        return Ok(());
    }
    Err(format!(
        "`{}` is not the name of a module, such as br_netfilter",
        text::shorten(name, 80)
    ))
}

action_keys! {
    pub struct KernelModule as "kernel_module" {
        /// A module, or a list of them.
        name: Vec<String> = List<Module>,
    }
}

impl Definition for Template {
    type Action = KernelModule;
    const KEY: Key = optional(
        "kernel_module",
        Shape::Either(&[Shape::Names, Shape::Map(&TABLE)]),
        "Loads kernel modules, now and at every boot.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        reader.open_or_first("kernel_module", &TABLE)?;
        Self::read_keys(reader)
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<KernelModule, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[])
    }
}
