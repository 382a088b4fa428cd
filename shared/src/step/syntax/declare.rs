//! Declares an action's keys in one place, so that none can be accepted and then left out.

/// From one list of `KEY: TYPE = KIND`, makes the struct that a node gets, a `Template` that reads and
/// renders every key, and their `TABLE`. A key's comment is its help in the JSON Schema. The first key names
/// the step.
macro_rules! action_keys {
    (
        pub struct $action:ident as $name:literal $(, one of $one_of:tt)? {
            $($(#[doc = $help:literal])+ $key:ident: $value:ty = $kind:ty,)+
        }
    ) => {
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub struct $action {
            $($(#[doc = $help])+ pub $key: $value,)+
        }

        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        pub struct Template {
            $($key: <$kind as $crate::step::syntax::kinds::Kind>::Template,)+
        }

        const TABLE: $crate::step::syntax::keys::Table = $crate::step::syntax::keys::Table {
            what: concat!("`", $name, "`"),
            keys: &[$($crate::step::syntax::keys::Key {
                name: $crate::step::syntax::keys::without_raw_prefix(stringify!($key)),
                shape: <$kind as $crate::step::syntax::kinds::Kind>::SHAPE,
                required: <$kind as $crate::step::syntax::kinds::Kind>::IS_REQUIRED,
                help: concat!($($help),+).trim_ascii_start(),
            }),+],
            one_of: ($(&$one_of as &[&str],)? &[] as &[&str],).0,
        };

        const _: () = {
            use $crate::step::syntax::keys::without_raw_prefix;
            use $crate::step::syntax::kinds::Kind;
            use $crate::step::syntax::{Details, Reader, Renderer, Text, Texts};

            impl Template {
                /// Reads all of them before it gives up, so that every error is reported.
                fn read_keys(reader: &mut dyn Reader) -> Option<Self> {
                    $(let $key = <$kind as Kind>::read(reader, without_raw_prefix(stringify!($key)));)+
                    Some(Self { $($key: $key?,)+ })
                }

                fn render_keys(&self, renderer: &mut dyn Renderer) -> Result<$action, String> {
                    Ok($action { $($key: <$kind as Kind>::render(&self.$key, renderer)?,)+ })
                }
            }

            impl Texts for Template {
                fn texts(&self) -> Vec<&Text> {
                    [$(<$kind as Kind>::texts(&self.$key)),+].concat()
                }
            }

            impl Details for $action {
                fn describe(&self) -> String {
                    TABLE.describe($name, &[$(<$kind as Kind>::show(&self.$key)),+])
                }

                fn blob(&self) -> Option<$crate::id::Blob> {
                    None$(.or(<$kind as Kind>::blob(&self.$key)))+
                }
            }
        };
    };
}
pub(crate) use action_keys;

/// Declares an enum that is its own kind: a choice among words. The first is the default.
macro_rules! choices {
    (
        $(#[$doc:meta])*
        pub enum $name:ident { $first:ident = $first_word:literal, $($variant:ident = $word:literal,)+ }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            #[default]
            #[serde(rename = $first_word)]
            $first,
            $(#[serde(rename = $word)] $variant,)+
        }

        const _: () = {
            use $crate::step::syntax::keys::Shape;
            use $crate::step::syntax::{Reader, Renderer, Text};

            const WORDS: &[&str] = &[$first_word, $($word),+];

            impl $crate::step::syntax::kinds::Kind for $name {
                type Template = Self;
                type Value = Self;
                const SHAPE: Shape = Shape::Choice(WORDS);

                fn read(reader: &mut dyn Reader, key: &str) -> Option<Self> {
                    match reader.choice(key, WORDS)? {
                        $($word => Some(Self::$variant),)+
                        _ => Some(Self::$first),
                    }
                }

                fn render(choice: &Self, _: &mut dyn Renderer) -> Result<Self, String> {
                    Ok(*choice)
                }

                fn texts(_: &Self) -> Vec<&Text> {
                    Vec::new()
                }

                fn show(choice: &Self) -> Option<String> {
                    WORDS.get(*choice as usize).map(|word| (*word).to_owned())
                }
            }
        };
    };
}
pub(crate) use choices;
