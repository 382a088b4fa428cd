//! Rewrites expressions.

use minijinja::machinery::Span;
use minijinja::machinery::ast::{
    self, BinOpKind, CallArg, CompareOpKind, Expr, Spanned, UnaryOpKind,
};

use super::{
    MAX_NAME_BYTES, Rewriter, binary, constant, filter, item, list, result, test, through,
};
use crate::plan::engine::{hooks, truth};

/// An index up to this costs little even in a long text.
const MAX_CHEAP_INDEX: usize = 256;

impl<'a> Rewriter<'a> {
    pub(super) fn condition(&mut self, expression: &Expr<'a>) -> Expr<'a> {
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

    pub(super) fn filter_input(&mut self, input: Option<&Expr<'a>>, span: Span) -> Expr<'a> {
        match input {
            Some(input) => self.expression(input),
            None => filter(hooks::CAPTURED, None, Vec::new(), span),
        }
    }

    pub(super) fn expression(&mut self, expression: &Expr<'a>) -> Expr<'a> {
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

    pub(super) fn call(&mut self, old: &Spanned<ast::Call<'a>>) -> Spanned<ast::Call<'a>> {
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
