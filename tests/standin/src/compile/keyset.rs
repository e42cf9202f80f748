//! Finds tuple comparisons that T-SQL has to spell out, so that SQLite can seek on the whole tuple.

use sqlparser::ast::{BinaryOperator, Expr};

/// The pairs of `(a, b, ...) > (x, y, ...)`, if that is what `condition` means.
pub fn tuple_comparison(condition: &Expr) -> Option<Vec<(&Expr, &Expr)>> {
    let mut pairs = Vec::new();
    for alternative in alternatives(condition) {
        let (last, ties) = alternative.split_last()?;
        let ties: Option<Vec<_>> = ties
            .iter()
            .map(|tie| operands(tie, BinaryOperator::Eq))
            .collect();
        if ties? != pairs {
            return None;
        }
        pairs.push(operands(last, BinaryOperator::Gt)?);
    }
    (pairs.len() > 1).then_some(pairs)
}

fn operands(expr: &Expr, wanted: BinaryOperator) -> Option<(&Expr, &Expr)> {
    match expr {
        Expr::Nested(inner) => operands(inner, wanted),
        Expr::BinaryOp { left, op, right } if *op == wanted => Some((left, right)),
        _ => None,
    }
}

/// `condition` as an OR of ANDs, as far as that takes no multiplying out.
fn alternatives(condition: &Expr) -> Vec<Vec<&Expr>> {
    if let Some((left, right)) = operands(condition, BinaryOperator::Or) {
        return [alternatives(left), alternatives(right)].concat();
    }
    if let Some((left, right)) = operands(condition, BinaryOperator::And)
        && let [shared] = &alternatives(left)[..]
    {
        return alternatives(right)
            .into_iter()
            .map(|rest| [shared.clone(), rest].concat())
            .collect();
    }
    vec![vec![condition]]
}
