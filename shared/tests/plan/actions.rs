//! The keys of each action: what is refused before a run, and what YAML must not change.

use dialhome_shared::plan::json_schema;
use dialhome_shared::step::Action;
use dialhome_shared::step::actions::Task;

use crate::fixture::{Setup, with_steps};

/// On each line a step, ` => `, and part of its one error.
const REFUSED: &str = r#"
directory: { path: /a, mod: 755 } => did you mean `mode`?
link: { path: /a } => needs `to`
remove: /srv/* => never a pattern
line: { path: /a } => needs `text`
line: { path: /a, text: "a\nb" } => for more, use `block`
line: { path: /a, text: a, after: b, before: c } => makes no sense beside `after`
line: { path: /a, text: a, validate: visudo -cf %s } => `%s` means nothing
file: { path: /a, content: a, validate: [visudo, -cf, '%s'] } => `%s` means nothing
line: { path: /a, text: a, validate: [cat, $1] } => `$1` means nothing
line: { path: /a, text: a, before: BOF } => write `before: '^'`
block: { path: /a, name: a, text: a, after: EOF } => is the default
directory: path=/a mode=755 => write `directory: { path: … }`
remove: path=a => keys go into a map
file: { path: /a, state: directory } => use `directory`, `link` or `remove`
{ run: a, notify: b } => `restart_on`
{ run: a, become: true } => runs as root
unpack: { to: /a, path: 'https://a/b' } => use `url`
link: { path: /a, to: /a } => lead to itself
block: { path: /a, text: a } => needs `name`
download: { url: 'ftp://a/b', path: /a } => is not a URL
download: { url: 'https://ada:hunter2@a/b', path: /a } => put a secret in `headers`
download: { url: 'https://a/b', path: /a, sha256: abc } => 64 hexadecimal digits
download: { url: 'https://a/${{ node.name }}', path: /a, via: operator } => only `vars`
download: { url: 'https://a/${{ secrets.b }}', path: /a } => a secret here would be visible
unpack: { to: /a } => one of path, source, url
unpack: { to: /a, path: /b, url: 'https://a/b' } => only one of
user: ada => did you mean `account`?
account: { name: '-o' } => is not one name
account: { name: a, uid: -1 } => not the number of a user
account: { name: a, state: absent, shell: /bin/sh } => makes no sense
group: 'a:b' => not a name for a user or a group
repository: { name: ../a, url: 'https://a/' } => not a name for a repository
repository: { name: a } => needs `url`
package: { name: a, version: '1', state: latest } => makes no sense
package: { name: a=1, version: '2' } => drop one
package: { name: a, state: absent, hold: true } => makes no sense
service: { name: a, masked: true, state: started } => a masked service
sysctl: { swappiness: 1 } => such as vm.swappiness
kernel_module: -r => is not one name
swap: true => takes false, or { path, size }
mount: { path: data, device: tmpfs } => absolute path
mount: { path: /a } => needs `device`
hostname: a b => is not a hostname
timezone: ../../etc/shadow => not the name of a time zone
http: { url: 'http://a/', body: a } => set `method`
http: { url: 'http://a/', method: post, body: a } => POST
http: { url: 'http://a/', status: 99 } => not a status
{ directory: /a, login: true } => runs no command of yours
{ file: { path: /a, content: b }, validate: a } => a key of `file`, so indent it
"#;

#[test]
fn a_bad_action_gets_one_error_that_names_the_cause() {
    for (step, cause) in REFUSED
        .trim()
        .lines()
        .map(|line| line.split_once(" => ").unwrap())
    {
        let errors = Setup::default().errors(with_steps(&format!("- {step}")));
        assert!(
            matches!(&errors[..], [error] if error.contains(cause) && !error.contains("hunter2")),
            "{step}: {errors:?}"
        );
    }
}

#[test]
fn what_looks_like_a_number_or_a_flag_stays_as_it_was_typed() {
    let plan = with_steps(
        "- package: { name: a, version: 1.10 }\n- line: { path: /a, text: no }\n- sysctl: { a.b: 010 }",
    );
    let steps = Setup::default().render(plan);
    let actions: Vec<Action> = steps.into_iter().map(|step| step.action).collect();
    let [
        Action::Package(package),
        Action::Line(line),
        Action::Sysctl(settings),
    ] = &actions[..]
    else {
        panic!("{actions:?}")
    };
    assert_eq!(package.version.as_deref(), Some("1.10"));
    assert_eq!(line.text.as_deref(), Some("no"));
    assert_eq!(settings.sysctl[0].1, "010");
}

#[test]
fn the_schema_has_every_action() {
    let schema = json_schema();
    for key in Task::KEYS {
        let own = &schema["definitions"]["step"]["properties"][key.name];
        assert!(own["description"].is_string(), "{}", key.name);
    }
}
