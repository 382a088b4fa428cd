//! Compiles a template so that every operation goes through a hook.
//!
//! No operator is left with two constant operands, because MiniJinja would work that out while it
//! compiles, where there is no fuel.

use std::collections::BTreeSet;

use minijinja::Value;
use minijinja::machinery::ast::{
    self, BinOpKind, CallArg, CompareOpKind, Expr, Spanned, Stmt, UnaryOpKind,
};
use minijinja::machinery::{self, CodeGenerator, Instructions, Span};

use super::{ENVIRONMENT, Form, hooks, problem, truth};
use crate::plan::problem::Problem;

const MAX_NAME_BYTES: usize = 256;
/// An index up to this costs little even in a long text.
const MAX_CHEAP_INDEX: usize = 256;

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

    fn condition(&mut self, expression: &Expr<'a>) -> Expr<'a> {
        test(
            truth::HOLDS,
            self.expression(expression),
            Vec::new(),
            expression.span(),
        )
    }

    fn paid(&mut self, expression: &Expr<'a>) -> Expr<'a> {
        through(hooks::PAY, self.expression(expression))
    }

    fn operand(&mut self, expression: &Expr<'a>) -> Expr<'a> {
        through(hooks::OPERAND, self.expression(expression))
    }

    fn all(&mut self, expressions: &[Expr<'a>]) -> Vec<Expr<'a>> {
        expressions
            .iter()
            .map(|expression| self.expression(expression))
            .collect()
    }

    fn filter_input(&mut self, input: Option<&Expr<'a>>, span: Span) -> Expr<'a> {
        match input {
            Some(input) => self.expression(input),
            None => filter(hooks::CAPTURED, None, Vec::new(), span),
        }
    }

    fn expression(&mut self, expression: &Expr<'a>) -> Expr<'a> {
        let span = expression.span();
        match expression {
            Expr::Var(old) => {
                if !self.scopes.iter().any(|scope| scope.contains(old.id)) {
                    self.free.insert(old.id);
                }
                Expr::Var(Spanned::new(
                    ast::Var {
                        id: self.name(old.id, span),
                    },
                    span,
                ))
            }
            Expr::Const(old) => constant(old.value.clone(), span),
            Expr::GetAttr(old) => {
                let expr = self.container(&old.expr);
                Expr::GetAttr(Spanned::new(
                    ast::GetAttr {
                        expr,
                        name: self.name(old.name, span),
                    },
                    span,
                ))
            }
            Expr::GetItem(old) => match &old.subscript_expr {
                Expr::Const(key) if key.value.as_str().is_none() => {
                    through(hooks::PICKED, self.get_item(old))
                }
                _ => self.get_item(old),
            },
            Expr::Slice(old) => self.slice(old),
            Expr::UnaryOp(old) => {
                let (op, expr) = match old.op {
                    UnaryOpKind::Not => (UnaryOpKind::Not, self.condition(&old.expr)),
                    UnaryOpKind::Neg => (UnaryOpKind::Neg, self.expression(&old.expr)),
                };
                Expr::UnaryOp(Spanned::new(ast::UnaryOp { op, expr }, span))
            }
            Expr::BinOp(old) => self.operator(old),
            Expr::Compare(old) => self.comparisons(old),
            Expr::IfExpr(old) => {
                let test_expr = self.condition(&old.test_expr);
                let true_expr = self.expression(&old.true_expr);
                let false_expr = old.false_expr.as_ref().map(|it| self.expression(it));
                Expr::IfExpr(Spanned::new(
                    ast::IfExpr {
                        test_expr,
                        true_expr,
                        false_expr,
                    },
                    span,
                ))
            }
            Expr::Filter(old) => {
                let input = self.filter_input(old.expr.as_ref(), span);
                let mut args = self.arguments(&old.args, span, Self::expression);
                args.insert(0, CallArg::Pos(constant(self.name(old.name, span), span)));
                filter(hooks::FILTER, Some(input), args, span)
            }
            Expr::Test(old) => {
                let input = self.expression(&old.expr);
                let args = self.arguments(&old.args, span, Self::expression);
                test(self.name(old.name, span), input, args, span)
            }
            Expr::Call(old) => match old.expr {
                Expr::GetAttr(_) => Expr::Call(self.call(old)),
                _ => through(hooks::CAPTURED, Expr::Call(self.call(old))),
            },
            Expr::List(old) => list(self.all(&old.items), span),
            Expr::Tuple(old) => Expr::Tuple(Spanned::new(
                ast::Tuple {
                    items: self.all(&old.items),
                },
                span,
            )),
            Expr::Map(old) => {
                let keys = old.keys.iter().map(|key| self.paid(key)).collect();
                Expr::Map(Spanned::new(
                    ast::Map {
                        keys,
                        values: self.all(&old.values),
                    },
                    span,
                ))
            }
        }
    }

    /// The middle of a path has no hook, so that MiniJinja can name all of it.
    fn container(&mut self, expression: &Expr<'a>) -> Expr<'a> {
        match expression {
            Expr::GetItem(old) => self.get_item(old),
            _ => self.expression(expression),
        }
    }

    fn comparisons(&mut self, old: &Spanned<ast::Compare<'a>>) -> Expr<'a> {
        let expr = self.expression(&old.expr);
        let mut args = Vec::new();
        for next in &old.ops {
            let name = match next.op {
                CompareOpKind::Eq => "==",
                CompareOpKind::Ne => "!=",
                CompareOpKind::Lt => "<",
                CompareOpKind::Lte => "<=",
                CompareOpKind::Gt => ">",
                CompareOpKind::Gte => ">=",
                CompareOpKind::In => "in",
                CompareOpKind::NotIn => "not in",
            };
            args.extend(
                [constant(name, old.span()), self.expression(&next.expr)].map(CallArg::Pos),
            );
        }
        Expr::Test(Spanned::new(
            ast::Test {
                name: hooks::COMPARE_ALL,
                expr,
                args,
            },
            old.span(),
        ))
    }

    /// A short constant key stays as it is, so that MiniJinja can name the whole path when it is undefined.
    fn get_item(&mut self, old: &Spanned<ast::GetItem<'a>>) -> Expr<'a> {
        let is_cheap = matches!(&old.subscript_expr, Expr::Const(key) if
            key.value.as_str().is_some_and(|name| name.len() <= MAX_NAME_BYTES)
                || key.value.as_usize().is_some_and(|index| index <= MAX_CHEAP_INDEX));
        let container = if is_cheap {
            self.container(&old.expr)
        } else {
            self.expression(&old.expr)
        };
        let key = self.expression(&old.subscript_expr);
        if is_cheap {
            item(container, key, old.span())
        } else {
            filter(
                hooks::ITEM,
                Some(container),
                vec![CallArg::Pos(key)],
                old.span(),
            )
        }
    }

    fn slice(&mut self, old: &Spanned<ast::Slice<'a>>) -> Expr<'a> {
        let expr = self.operand(&old.expr);
        let [start, stop, step] = [&old.start, &old.stop, &old.step]
            .map(|bound| bound.as_ref().map(|it| self.expression(it)));
        result(
            Expr::Slice(Spanned::new(
                ast::Slice {
                    expr,
                    start,
                    stop,
                    step,
                },
                old.span(),
            )),
            1,
        )
    }

    fn operator(&mut self, old: &Spanned<ast::BinOp<'a>>) -> Expr<'a> {
        let span = old.span();
        let left = self.expression(&old.left);
        let right = self.expression(&old.right);
        let comparison = match old.op {
            BinOpKind::Eq => "==",
            BinOpKind::Ne => "!=",
            BinOpKind::Lt => "<",
            BinOpKind::Lte => "<=",
            BinOpKind::Gt => ">",
            BinOpKind::Gte => ">=",
            BinOpKind::In => "in",
            // Each side is put in a list, so that MiniJinja's own idea of truth never sees it.
            BinOpKind::ScAnd | BinOpKind::ScOr => {
                let keep = if matches!(old.op, BinOpKind::ScOr) {
                    truth::IF_TRUE
                } else {
                    truth::IF_FALSE
                };
                let chosen = binary(
                    BinOpKind::ScOr,
                    through(keep, left),
                    list(vec![right], span),
                    span,
                );
                return item(chosen, constant(0, span), span);
            }
            BinOpKind::Concat => {
                let args = vec![
                    CallArg::Pos(constant(hooks::CONCAT, span)),
                    CallArg::Pos(right),
                ];
                return filter(hooks::FILTER, Some(left), args, span);
            }
            op => {
                let operation = binary(
                    op,
                    through(hooks::OPERAND, left),
                    through(hooks::OPERAND, right),
                    span,
                );
                return result(operation, 2);
            }
        };
        let args = vec![
            CallArg::Pos(constant(comparison, span)),
            CallArg::Pos(right),
        ];
        Expr::Test(Spanned::new(
            ast::Test {
                name: hooks::COMPARE,
                expr: left,
                args,
            },
            span,
        ))
    }

    fn call(&mut self, old: &Spanned<ast::Call<'a>>) -> Spanned<ast::Call<'a>> {
        let span = old.span();
        let expr = self.expression(&old.expr);
        let mut args = self.arguments(&old.args, span, Self::paid);
        // `loop.changed` keeps its arguments, and one that held the loop would never be freed.
        if matches!(&old.expr, Expr::GetAttr(method) if method.name == "changed") {
            args = vec![CallArg::Pos(filter(
                hooks::DESCRIBE,
                Some(constant((), span)),
                args,
                span,
            ))];
        }
        Spanned::new(ast::Call { expr, args }, span)
    }

    fn arguments(
        &mut self,
        arguments: &[CallArg<'a>],
        span: Span,
        rewrite: fn(&mut Self, &Expr<'a>) -> Expr<'a>,
    ) -> Vec<CallArg<'a>> {
        let rewritten = arguments.iter().map(|argument| match argument {
            CallArg::Pos(value) => CallArg::Pos(rewrite(self, value)),
            CallArg::Kwarg(name, value) => {
                CallArg::Kwarg(self.name(name, span), rewrite(self, value))
            }
            CallArg::PosSplat(values) => CallArg::PosSplat(self.paid(values)),
            CallArg::KwargSplat(values) => CallArg::KwargSplat(self.paid(values)),
        });
        rewritten.collect()
    }
}
