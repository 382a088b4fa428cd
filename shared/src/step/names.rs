//! The names of packages and services. The server checks them in plans, and the node again.

use std::fmt;

use crate::text;

/// `NAME[:ARCHITECTURE][=VERSION]`: one package, where the managers would also read patterns, paths and orders.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackageSpec {
    pub name: String,
    pub arch: Option<String>,
    pub version: Option<String>,
}

impl PackageSpec {
    pub fn parse(typed: &str) -> Result<Self, String> {
        let (rest, version) = split(typed, '=');
        let (name, arch) = split(rest, ':');
        let is_valid = is_word(name, "+-._")
            && arch.is_none_or(|arch| is_word(arch, "-_"))
            && version.is_none_or(|version| is_word(version, "+-._:~^"));
        if !is_valid {
            return Err(format!(
                "`{}` is not one name of a package: write NAME, NAME=VERSION or NAME:ARCHITECTURE, with no \
                 `-` at either end; for a pattern, a range, a file or a group, use a `run` step",
                text::shorten(typed, 80)
            ));
        }
        Ok(Self {
            name: name.to_owned(),
            arch: arch.map(str::to_owned),
            version: version.map(str::to_owned),
        })
    }
}

impl fmt::Display for PackageSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if let Some(arch) = &self.arch {
            write!(f, ":{arch}")?;
        }
        if let Some(version) = &self.version {
            write!(f, "={version}")?;
        }
        Ok(())
    }
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator)
        .map_or((text, None), |(before, after)| (before, Some(after)))
}

/// apt reads a `-` at the end as an order to remove.
fn is_word(word: &str, signs: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && !word.ends_with('-')
        && word
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || signs.contains(character))
}

/// systemd would expand a pattern to any number of units, and both init systems give a path a meaning.
pub fn check_service_name(name: &str) -> Result<(), String> {
    let is_special = |character: char| character.is_whitespace() || "*?[]/".contains(character);
    if name.is_empty() || name.starts_with(['-', '.']) || name.contains(is_special) {
        return Err(format!(
            "`{}` is not one name of a service: it may be neither a pattern nor a path, and has no spaces \
             and no `-` or `.` at its start",
            text::shorten(name, 80)
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_package_names_pass_unchanged() {
        for typed in [
            "g++",
            "python3.11",
            "NetworkManager",
            "389-ds",
            "mod_ssl",
            "libc6:i386",
            "a:x86_64=1:2.0~rc1+b1-3",
            "a=1.0^git2-1.el9_2",
        ] {
            assert_eq!(PackageSpec::parse(typed).unwrap().to_string(), typed);
        }
    }

    #[test]
    fn what_a_manager_would_read_as_more_than_a_name_is_refused() {
        let refused = "foo- foo=1.0- foo:i386- -foo +foo !foo ~i ?installed foo* fo? fo[o] ^foo foo$ a|b foo=1.* \
                       foo= =1 foo: foo>1 foo<=1 foo~1 foo==1 foo/sid ./a.deb /bin/sh @core foo@edge perl(Foo) \
                       https://example.com/a.rpm a,b {a,b} .virtual";
        for typed in refused.split(' ').chain(["", "a b"]) {
            assert!(PackageSpec::parse(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_service_is_no_pattern_or_path() {
        for name in ["getty@tty1.service", "net.eth0", r"mnt-a\x2db.mount"] {
            assert_eq!(check_service_name(name), Ok(()));
        }
        for name in ["", "ssh*", "a?", "[a]", "/home", "..", "--all", "a b"] {
            assert!(check_service_name(name).is_err(), "{name}");
        }
    }
}
