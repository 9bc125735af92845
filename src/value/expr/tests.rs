use serde_json::json;

use super::*;

fn scope() -> Value {
    json!({
        "output": {"total": 3, "coverage": 93.5, "whole": 2.0, "pages": ["a", "b"], "by": {"z": 1, "b": 2, "m": 3}},
        "file": {"path": "a.md", "sha256": "0".repeat(64)},
        "index": 1,
    })
}

fn eval(source: &str) -> Result<Value> {
    Expr::new(source).eval(&scope())
}

#[test]
fn whole_numbers_are_ints_and_mixed_arithmetic_gets_a_hint() {
    assert_eq!(eval("output.total - 4 + output.whole"), Ok(json!(1)));
    assert_eq!(eval("output.coverage >= 50"), Ok(json!(true)));
    assert!(eval("output.coverage / 100").unwrap_err().hint().contains("double(x)"));
    assert_eq!(eval("'10' >= 50").unwrap_err().code(), Code::ExpressionFailed);
}

#[test]
fn binding_only_the_mentioned_parts_changes_no_result() {
    assert_eq!(
        eval("[has(output.total), has(output.nope), size(output.by), output.by.z]"),
        Ok(json!([true, false, 3, 1]))
    );
    assert_eq!(eval("output.?nope.deeper.orValue(7)"), Ok(json!(7)));
    assert_eq!(eval("output.pages[index]"), Ok(json!("b")));
    assert_eq!(eval("output.pages[index] + string(size(output.pages))"), Ok(json!("b2")));
    assert_eq!(eval("[0].map(index, output.pages[index])"), Ok(json!(["a"])));
    assert_eq!(eval("output.pages.map(output, output + '!').join(' ')"), Ok(json!("a! b!")));
}

#[test]
fn a_missing_field_is_named_with_the_nearest_one() {
    let error = eval("output.totl").unwrap_err();
    assert_eq!(
        (error.message(), error.hint()),
        ("`output.totl`: there is no `output.totl`", "did you mean `total`?")
    );
}

#[test]
fn paths_leave_out_loop_variables() {
    let expr = Expr::new("steps.a.output.rows.all(row, row.n > steps['b'].?output.n.orValue(0))");
    let paths: Vec<_> = expr.paths().map(|path| path.join(".")).collect();
    assert_eq!(paths, ["steps.a.output.rows", "steps.b.output.n"]);
}

#[test]
fn a_loop_over_a_map_takes_its_keys_in_order() {
    for _ in 0..20 {
        assert_eq!(eval("output.by.map(key, key)"), Ok(json!(["b", "m", "z"])));
    }
}

#[test]
fn nesting_and_loops_are_bounded() {
    assert_eq!(eval(&["1"; 33].join(" + ")), Ok(json!(33)));
    assert_eq!(eval(&["1"; 1500].join("+")).unwrap_err().code(), Code::TooLarge);
    assert!(eval(&format!("{}1{}", "[".repeat(5000), "]".repeat(5000))).is_err());
    assert!(eval(&format!("a{}", ".a".repeat(8000))).is_err());
    assert_eq!(
        eval("[lists.range(1100)].all(l, l.all(a, l.all(b, true)))").unwrap_err().code(),
        Code::TooLarge
    );
    let doubling = format!("lists.range(100).map(a, '{}'.replace('', '{0}')).map(a, a + a)", "x".repeat(500));
    assert_eq!(eval(&doubling).unwrap_err().code(), Code::TooLarge);
    assert_eq!(eval("1.0 / 0.0").unwrap_err().code(), Code::ExpressionFailed);
}

#[test]
fn a_sole_expression_keeps_its_type_and_others_become_text() {
    let written = json!({
        "count": "${{ output.total }}",
        "line": ["cat ${{ file }} ${{ output.pages }} ${{ {'a': {'b': '}}'}}.a.b }}", "${{ output.?nope }}", 1],
        "absent": "${{ output.?nope }}",
    });
    let template = ValueTemplate::new(written.clone());
    assert_eq!(template.source(), written);
    assert_eq!(
        template.eval(&scope()),
        Ok(Some(json!({"count": 3, "line": [r#"cat a.md ["a","b"] }}"#, 1]})))
    );
    assert_eq!(Template::new("${{ 'a }}").check().unwrap_err().code(), Code::BadExpression);
}
