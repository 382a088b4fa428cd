//! Compares the options that are asked for with those that the kernel shows. Pure.

/// Each with what undoes it. The kernel shows the first, if it holds.
const FLAGS: [(&str, &str); 5] = [
    ("ro", "rw"),
    ("nosuid", "suid"),
    ("nodev", "dev"),
    ("noexec", "exec"),
    ("noatime", "atime"),
];

/// The last word on it counts. `None` if there is none.
fn asks_for(options: &str, (flag, opposite): (&str, &str)) -> Option<bool> {
    options.split(',').rev().find_map(|option| match option {
        "user" | "users" if matches!(flag, "nosuid" | "nodev" | "noexec") => Some(true),
        "owner" | "group" if matches!(flag, "nosuid" | "nodev") => Some(true),
        _ => [flag, opposite].contains(&option).then_some(option == flag),
    })
}

/// What must change. Other options are left out, since each filesystem shows them in its own way.
/// A bind mount has its source's flags, unless it is given its own.
pub fn differing(options: &str, shown: &[String], is_bind: bool) -> Vec<&'static str> {
    let wrong = |pair: (&'static str, &'static str)| {
        let is_on = shown.iter().any(|option| option == pair.0);
        let wanted = asks_for(options, pair).or((!is_bind).then_some(false))?;
        (wanted != is_on).then_some(if wanted { pair.0 } else { pair.1 })
    };
    FLAGS.into_iter().filter_map(wrong).collect()
}

/// A remount keeps a flag that it is not told of.
pub fn for_remount(options: &str, is_bind: bool) -> String {
    let unsaid = FLAGS
        .into_iter()
        .filter(|pair| !is_bind && asks_for(options, *pair).is_none());
    let unsaid = unsaid.map(|(flag, opposite)| {
        if flag == "noatime" {
            "relatime"
        } else {
            opposite
        }
    });
    let own = options
        .split(',')
        .filter(|option| !matches!(*option, "nofail" | "loop"));
    unsaid.chain(own).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_wrong_whether_it_is_lacking_or_too_much() {
        let shown = ["rw", "nosuid", "relatime", "size=1024k"].map(str::to_owned);
        assert_eq!(differing("nosuid,size=1M", &shown, false), [""; 0]);
        assert_eq!(
            differing("defaults,noatime", &shown, false),
            ["suid", "noatime"]
        );
        assert_eq!(differing("users,exec", &shown, false), ["nodev"]);
        assert_eq!(differing("bind,ro", &shown, true), ["ro"]);
    }
}
