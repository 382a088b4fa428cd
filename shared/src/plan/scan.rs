//! Finds, without running a template, its syntax errors and the values that it reads.

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::{ErrorKind, Value};

use super::engine::{self, ENVIRONMENT, Form};
use super::problem::Problem;

// The engine recurses over chains of operators and `elif`s, and over values built up by `set`.
const MAX_TAG_TOKENS: usize = 256;
const MAX_DEPTH: usize = 32;
const MAX_ELIFS: usize = 100;
const MAX_ASSIGNMENT_TOKENS: usize = 4096;

/// A value that a template reads, as far as its name is spelled out: `node.facts.os`, `vars["x"]`.
/// Each part comes with its offset.
pub type Reference = Vec<(String, usize)>;

/// The part of a reference that is a number in brackets.
pub const INDEX: &str = "[0]";

pub type Tokens<'a> = Vec<(Token<'a>, Span)>;

pub fn tokens(source: &str, form: Form) -> Result<Tokens<'_>, Problem> {
    tokenize(
        source,
        form == Form::Expression,
        ENVIRONMENT.syntax().clone(),
    )
    .collect::<Result<_, _>>()
    .map_err(|error| engine::problem(&error))
}

pub fn quoted<'a>(token: &'a Token) -> Option<&'a str> {
    match token {
        Token::Str(text) => Some(text),
        Token::String(text) => Some(text),
        _ => None,
    }
}

pub fn references(source: &str, form: Form) -> Result<Vec<Reference>, Problem> {
    if let Some(offset) = source.find('\0') {
        return Err(Problem::new(
            offset,
            "a template cannot hold a NUL byte; send binary data with `source`",
        ));
    }
    let tokens = tokens(source, form)?;
    check_size(&tokens, form)?;
    let free = engine::free_names(source, form)?;

    let mut found = Vec::new();
    for (index, (token, span)) in tokens.iter().enumerate() {
        let Token::Ident(name) = token else { continue };
        let offset = span.start_offset as usize;
        let before = &tokens[..index];
        let after = &tokens[index + 1..];
        match before {
            [.., (Token::Dot, _)] => {}
            [.., (Token::Pipe, _)] | [.., (Token::BlockStart, _), (Token::Ident("filter"), _)] => {
                check_filter(name, offset)?;
            }
            [.., (Token::Ident("is"), _)] if *name == "not" => {}
            [.., (Token::Ident("is"), _)]
            | [.., (Token::Ident("is"), _), (Token::Ident("not"), _)] => {
                check_test(name, offset)?;
            }
            _ if matches!(after, [(Token::Assign, _), ..]) || engine::FUNCTIONS.contains(name) => {}
            _ if free.contains(name) => {
                found.push(follow(vec![((*name).to_owned(), offset)], after))
            }
            _ => {}
        }
    }
    Ok(found)
}

/// Each name that follows `outputs`, also inside a text, as in `map(attribute="outputs.token")`.
pub fn outputs(source: &str, form: Form) -> Vec<(String, usize)> {
    let mut words = Vec::new();
    let tokens = tokens(source, form).unwrap_or_default();
    for (token, span) in &tokens {
        let offset = span.start_offset as usize;
        match (token, quoted(token)) {
            (_, Some(text)) => words.extend(text.split('.').map(|word| (word, offset))),
            (Token::Ident(word), _) => words.push((word, offset)),
            (Token::Dot | Token::BracketOpen, _) => {}
            _ => words.push(("", offset)),
        }
    }
    let is_a_nodes = |before: &[(&str, usize)]| {
        !matches!(
            before,
            [
                ..,
                (
                    "vars" | "params" | "item" | "labels" | "steps" | "secrets",
                    _
                )
            ]
        )
    };
    let named = (1..words.len()).filter(|at| {
        words[at - 1].0 == "outputs" && !words[*at].0.is_empty() && is_a_nodes(&words[..at - 1])
    });
    named
        .map(|at| (words[at].0.to_owned(), words[at].1))
        .collect()
}

fn follow(mut path: Reference, mut rest: &[(Token, Span)]) -> Reference {
    loop {
        let (name, span, tail) = match rest {
            [(Token::Dot, _), (Token::Ident(name), span), tail @ ..] => (Some(*name), span, tail),
            [
                (Token::BracketOpen, _),
                (Token::Int(_), span),
                (Token::BracketClose, _),
                tail @ ..,
            ] => (Some(INDEX), span, tail),
            [
                (Token::BracketOpen, _),
                (key, span),
                (Token::BracketClose, _),
                tail @ ..,
            ] => (quoted(key), span, tail),
            _ => return path,
        };
        let Some(name) = name else { return path };
        path.push((name.to_owned(), span.start_offset as usize));
        rest = tail;
    }
}

// The engine has no list of its filters and tests, but says so when it is asked for an unknown one.
fn check_filter(name: &str, offset: usize) -> Result<(), Problem> {
    match ENVIRONMENT.empty_state().apply_filter(name, &[]) {
        Err(error) if error.kind() == ErrorKind::UnknownFilter => Err(Problem::new(
            offset,
            format!(
                "unknown filter `{name}`; common ones are default, join, lower, replace, int and tojson"
            ),
        )),
        _ => Ok(()),
    }
}

fn check_test(name: &str, offset: usize) -> Result<(), Problem> {
    match ENVIRONMENT
        .empty_state()
        .perform_test(name, &[Value::from(0)])
    {
        Err(error) if error.kind() == ErrorKind::UnknownTest => Err(Problem::new(
            offset,
            format!(
                "unknown test `{name}`; common ones are defined, number, string and startingwith"
            ),
        )),
        _ => Ok(()),
    }
}

fn check_size(tokens: &[(Token, Span)], form: Form) -> Result<(), Problem> {
    let mut in_tag = 0;
    let mut brackets = 0_usize;
    let mut assigned = 0;
    let mut assigning = false;
    // For each open block, the `elif`s in it and in those around it.
    let mut blocks: Vec<usize> = Vec::new();
    for (token, span) in tokens {
        let refuse = |message: &str| Err(Problem::new(span.start_offset as usize, message));
        in_tag += 1;
        match token {
            Token::BlockStart if form == Form::Inline => {
                return refuse(
                    "`${% … %}` works only in a `template` file; here, use `${{ a if b else c }}`",
                );
            }
            Token::BlockStart | Token::VariableStart | Token::TemplateData(_) => {
                in_tag = 0;
                assigning = false;
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => brackets += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                brackets = brackets.saturating_sub(1)
            }
            Token::Ident("set" | "with") if in_tag == 1 => assigning = true,
            Token::Ident("if" | "for") if in_tag == 1 => {
                blocks.push(blocks.last().copied().unwrap_or(0))
            }
            Token::Ident("endif" | "endfor") if in_tag == 1 => drop(blocks.pop()),
            Token::Ident("elif") if in_tag == 1 => {
                blocks.last_mut().into_iter().for_each(|elifs| *elifs += 1)
            }
            _ => {}
        }
        assigned += usize::from(assigning);
        if in_tag > MAX_TAG_TOKENS {
            return refuse(&format!(
                "an expression may have at most {MAX_TAG_TOKENS} tokens (names, values and operators)"
            ));
        }
        if brackets + blocks.len() > MAX_DEPTH
            || blocks.last().is_some_and(|elifs| *elifs > MAX_ELIFS)
        {
            return refuse(&format!(
                "a template may nest {MAX_DEPTH} deep, and chain {MAX_ELIFS} `elif`s"
            ));
        }
        if assigned > MAX_ASSIGNMENT_TOKENS {
            return refuse(
                "this template has too many `set` and `with` tags; move values into `vars`",
            );
        }
    }
    Ok(())
}

/// The expression, if `source` is one `${{ }}` and nothing else.
pub fn sole_expression(source: &str) -> Option<&str> {
    match tokens(source, Form::Inline).ok()?.as_slice() {
        [
            (Token::VariableStart, open),
            inside @ ..,
            (Token::VariableEnd, close),
        ] if !inside
            .iter()
            .any(|(token, _)| matches!(token, Token::VariableEnd)) =>
        {
            source.get(open.end_offset as usize..close.start_offset as usize)
        }
        _ => None,
    }
}
