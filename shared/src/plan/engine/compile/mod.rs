//! Compiles a template so that every operation goes through a hook.
//!
//! No operator is left with two constant operands, because MiniJinja would work that out while it
//! compiles, where there is no fuel.

mod expressions;

use std::collections::BTreeSet;

use minijinja::Value;
use minijinja::machinery::ast::{self, BinOpKind, CallArg, Expr, Spanned, Stmt};
use minijinja::machinery::{self, CodeGenerator, Instructions, Span};

use super::{ENVIRONMENT, Form, hooks, problem};
use crate::plan::problem::Problem;

const MAX_NAME_BYTES: usize = 256;

pub fn instructions(source: &str, form: Form) -> Result<Instructions<'_>, Problem> {
    let mut generator = CodeGenerator::new("template", source);
    match Rewriter::rewrite(source, form)?.0 {
        Stmt::EmitExpr(sole) if form == Form::Expression => generator.compile_expr(&sole.expr),
        template => generator.compile_stmt(&template),
    }
    Ok(generator.finish().0)
}

/// The names that a template reads, and has not set itself.
pub fn free_names(source: &str, form: Form) -> Result<BTreeSet<&str>, Problem> {
    Rewriter::rewrite(source, form).map(|(_, names)| names)
}

#[derive(Default)]
struct Rewriter<'a> {
    /// The names that each open block has set.
    scopes: Vec<BTreeSet<&'a str>>,
    free: BTreeSet<&'a str>,
    long_name: Option<Span>,
}

fn constant<'a>(value: impl Into<Value>, span: Span) -> Expr<'a> {
    Expr::Const(Spanned::new(
        ast::Const {
            value: value.into(),
        },
        span,
    ))
}

/// With no `input`, it takes the text of the block that it stands on.
fn filter<'a>(
    name: &'a str,
    input: Option<Expr<'a>>,
    args: Vec<CallArg<'a>>,
    span: Span,
) -> Expr<'a> {
    Expr::Filter(Spanned::new(
        ast::Filter {
            name,
            expr: input,
            args,
        },
        span,
    ))
}

fn through<'a>(hook: &'a str, input: Expr<'a>) -> Expr<'a> {
    let span = input.span();
    filter(hook, Some(input), Vec::new(), span)
}

fn test<'a>(name: &'a str, input: Expr<'a>, mut args: Vec<CallArg<'a>>, span: Span) -> Expr<'a> {
    args.insert(0, CallArg::Pos(constant(name, span)));
    Expr::Test(Spanned::new(
        ast::Test {
            name: hooks::TEST,
            expr: input,
            args,
        },
        span,
    ))
}

fn binary<'a>(op: BinOpKind, left: Expr<'a>, right: Expr<'a>, span: Span) -> Expr<'a> {
    Expr::BinOp(Spanned::new(ast::BinOp { op, left, right }, span))
}

fn item<'a>(container: Expr<'a>, key: Expr<'a>, span: Span) -> Expr<'a> {
    Expr::GetItem(Spanned::new(
        ast::GetItem {
            expr: container,
            subscript_expr: key,
        },
        span,
    ))
}

fn list(items: Vec<Expr<'_>>, span: Span) -> Expr<'_> {
    Expr::List(Spanned::new(ast::List { items }, span))
}

/// Of an operation whose `count` operands each went through `hooks::OPERAND`.
fn result(operation: Expr<'_>, count: usize) -> Expr<'_> {
    let span = operation.span();
    filter(
        hooks::RESULT,
        Some(operation),
        vec![CallArg::Pos(constant(count, span))],
        span,
    )
}

impl<'a> Rewriter<'a> {
    fn rewrite(source: &'a str, form: Form) -> Result<(Stmt<'a>, BTreeSet<&'a str>), Problem> {
        let parsed = match form {
            Form::Expression => machinery::parse_expr(source)
                .map(|expr| Stmt::EmitExpr(Spanned::new(ast::EmitExpr { expr }, Span::default()))),
            _ => machinery::parse(source, "template", ENVIRONMENT.syntax().clone()),
        };
        let mut rewriter = Self::default();
        let rewritten = rewriter.statement(&parsed.map_err(|error| problem(&error))?);
        match rewriter.long_name {
            None => Ok((rewritten, rewriter.free)),
            Some(span) => Err(Problem::new(
                span.start_offset as usize,
                format!("a name in a template may be at most {MAX_NAME_BYTES} bytes"),
            )),
        }
    }

    fn name(&mut self, name: &'a str, span: Span) -> &'a str {
        if name.len() > MAX_NAME_BYTES {
            self.long_name = Some(span);
        }
        name
    }

    fn scoped<T>(&mut self, rewrite: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(BTreeSet::new());
        let rewritten = rewrite(self);
        self.scopes.pop();
        rewritten
    }

    fn body(&mut self, statements: &[Stmt<'a>]) -> Vec<Stmt<'a>> {
        statements
            .iter()
            .map(|statement| self.statement(statement))
            .collect()
    }

    fn statement(&mut self, statement: &Stmt<'a>) -> Stmt<'a> {
        match statement {
            Stmt::Template(old) => {
                let children = self.scoped(|this| this.body(&old.children));
                Stmt::Template(Spanned::new(ast::Template { children }, old.span()))
            }
            Stmt::EmitExpr(old) => Stmt::EmitExpr(Spanned::new(
                ast::EmitExpr {
                    expr: self.expression(&old.expr),
                },
                old.span(),
            )),
            Stmt::EmitRaw(old) => {
                Stmt::EmitRaw(Spanned::new(ast::EmitRaw { raw: old.raw }, old.span()))
            }
            Stmt::ForLoop(old) => Stmt::ForLoop(Spanned::new(self.for_loop(old), old.span())),
            Stmt::IfCond(old) => {
                let expr = self.condition(&old.expr);
                let true_body = self.body(&old.true_body);
                let false_body = self.body(&old.false_body);
                Stmt::IfCond(Spanned::new(
                    ast::IfCond {
                        expr,
                        true_body,
                        false_body,
                    },
                    old.span(),
                ))
            }
            Stmt::WithBlock(old) => self.scoped(|this| {
                let assignments = old
                    .assignments
                    .iter()
                    .map(|(target, value)| this.assignment(target, value));
                let assignments = assignments.collect();
                let body = this.body(&old.body);
                Stmt::WithBlock(Spanned::new(
                    ast::WithBlock { assignments, body },
                    old.span(),
                ))
            }),
            Stmt::Set(old) => {
                let (target, expr) = self.assignment(&old.target, &old.expr);
                Stmt::Set(Spanned::new(ast::Set { target, expr }, old.span()))
            }
            Stmt::SetBlock(old) => {
                let body = self.body(&old.body);
                let filter = Some(self.filter_input(old.filter.as_ref(), old.span()));
                let target = self.target(&old.target);
                Stmt::SetBlock(Spanned::new(
                    ast::SetBlock {
                        target,
                        filter,
                        body,
                    },
                    old.span(),
                ))
            }
            Stmt::AutoEscape(old) => {
                let enabled = through(hooks::PAY, self.expression(&old.enabled));
                let body = self.body(&old.body);
                Stmt::AutoEscape(Spanned::new(ast::AutoEscape { enabled, body }, old.span()))
            }
            Stmt::FilterBlock(old) => {
                let body = self.body(&old.body);
                let filter = self.expression(&old.filter);
                let block = ast::FilterBlock {
                    filter,
                    filter_span: old.filter_span,
                    body,
                };
                Stmt::FilterBlock(Spanned::new(block, old.span()))
            }
            Stmt::Continue(old) => Stmt::Continue(Spanned::new(ast::Continue, old.span())),
            Stmt::Break(old) => Stmt::Break(Spanned::new(ast::Break, old.span())),
            Stmt::Do(old) => Stmt::Do(Spanned::new(
                ast::Do {
                    call: self.call(&old.call),
                },
                old.span(),
            )),
        }
    }

    fn for_loop(&mut self, old: &Spanned<ast::ForLoop<'a>>) -> ast::ForLoop<'a> {
        let iter = through(hooks::ITERABLE, self.expression(&old.iter));
        let (target, filter_expr, mut body) = self.scoped(|this| {
            let target = this.target(&old.target);
            let filter_expr = old
                .filter_expr
                .as_ref()
                .map(|filter| this.condition(filter));
            this.declare("loop");
            (target, filter_expr, this.body(&old.body))
        });
        // Notes the fuel on each turn, so that a loop which ends in an error is paid for too.
        let expr = through(hooks::PAY, constant((), old.span()));
        let turn = ast::IfCond {
            expr,
            true_body: Vec::new(),
            false_body: Vec::new(),
        };
        body.insert(0, Stmt::IfCond(Spanned::new(turn, old.span())));
        let else_body = self.body(&old.else_body);
        ast::ForLoop {
            target,
            iter,
            filter_expr,
            recursive: old.recursive,
            body,
            else_body,
        }
    }

    fn assignment(&mut self, target: &Expr<'a>, value: &Expr<'a>) -> (Expr<'a>, Expr<'a>) {
        let value = self.expression(value);
        (self.target(target), value)
    }

    fn declare(&mut self, name: &'a str) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(name);
        }
    }

    fn target(&mut self, target: &Expr<'a>) -> Expr<'a> {
        match target {
            Expr::Var(var) => self.declare(var.id),
            Expr::List(old) => {
                return list(
                    old.items.iter().map(|it| self.target(it)).collect(),
                    old.span(),
                );
            }
            _ => {}
        }
        self.expression(target)
    }
}
