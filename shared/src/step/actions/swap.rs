//! `swap`: a swap file, or no swap at all.

use crate::step::syntax::keys::{Key, Shape, optional};
use crate::step::syntax::kinds::{AbsolutePath, Bytes, Optional, TextKind};
use crate::step::syntax::{
    Definition, Effect, Form, Properties, Reader, Renderer, Rule, action_keys,
};
use crate::units::Size;

const MIN_SIZE: Size = Size(1 << 20);

pub struct SwapSize;

impl TextKind for SwapSize {
    type Value = Size;
    const RULE: Rule = Rule::Line;

    fn parse(text: &str) -> Result<Size, String> {
        match Bytes::parse(text)? {
            size if size < MIN_SIZE => Err(format!(
                "a swap file has at least {MIN_SIZE}; for none, write `swap: false`"
            )),
            size => Ok(size),
        }
    }
}

action_keys! {
    pub struct Swap as "swap" {
        /// The swap file. Default: /swapfile.
        path: Option<String> = Optional<AbsolutePath>,
        /// Its size, such as 2GiB.
        size: Option<Size> = Optional<SwapSize>,
    }
}

impl Definition for Template {
    type Action = Swap;
    const KEY: Key = optional(
        "swap",
        Shape::Either(&[Shape::False, Shape::Map(&TABLE)]),
        "Makes a swap file; with false, turns all swap off. Both last through a reboot.",
    );

    fn read(reader: &mut dyn Reader) -> Option<Self> {
        match reader.form("swap") {
            Form::Flag(false) => Some(Self {
                path: None,
                size: None,
            }),
            Form::Map => {
                reader.open("swap", &TABLE)?;
                if !reader.has("size") {
                    reader.error("size", "`swap` needs `size`");
                }
                Self::read_keys(reader).filter(|swap| swap.size.is_some())
            }
            _ => {
                let message =
                    "`swap` takes false, or { path, size }; to make it depend on a value, use `if`";
                reader.error_in_value("swap", message);
                None
            }
        }
    }

    fn render(&self, renderer: &mut dyn Renderer) -> Result<Swap, String> {
        self.render_keys(renderer)
    }

    fn properties(&self) -> Properties<'_> {
        Properties::new(2, Effect::Compared, &[])
    }
}

impl Swap {
    /// `None` if there is to be no swap.
    pub fn file(&self) -> Option<(&str, Size)> {
        Some((self.path.as_deref().unwrap_or("/swapfile"), self.size?))
    }
}
