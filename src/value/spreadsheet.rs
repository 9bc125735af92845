//! CSV whose text stays text in a spreadsheet.

use std::borrow::Cow;

use serde_json::Value;

/// What makes a spreadsheet read a cell as a formula, in both widths.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// RFC 4180 rows, all of one length. A cell that could run as a formula gets a leading `'`.
fn csv(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(|cell| defused(cell).into_owned())).expect("rows have one length");
    }
    String::from_utf8(writer.into_inner().expect("a Vec takes every write")).expect("every cell is text")
}

/// A row for each object. A column names a field, with dots to go deeper. An absent or null field is empty.
pub(crate) fn csv_of(columns: &[&str], objects: impl IntoIterator<Item = Value>, has_header: bool) -> String {
    let header = has_header.then(|| columns.iter().map(ToString::to_string).collect());
    let row = |object: Value| columns.iter().map(|column| cell(&object, column)).collect();
    csv(header.into_iter().chain(objects.into_iter().map(row)))
}

fn cell(object: &Value, column: &str) -> String {
    match column.split('.').fold(object, |parent, name| &parent[name]) {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn defused(cell: &str) -> Cow<'_, str> {
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite) && !cell.starts_with('+');
    let start = cell.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    match !is_number && (start.starts_with(FORMULA_STARTS) || cell.starts_with(['\t', '\r', '\n'])) {
        true => format!("'{cell}").into(),
        false => cell.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn formulas_become_text_and_numbers_stay_numbers() {
        let row = ["=1+1", " @SUM(A1)", "-2+3", "-1.5", "\tx", "a,\"b\"\nc", "台本"].map(String::from);
        assert_eq!(super::csv([row.into()]), "'=1+1,' @SUM(A1),'-2+3,-1.5,'\tx,\"a,\"\"b\"\"\nc\",台本\n");
    }

    #[test]
    fn columns_name_fields_at_any_depth() {
        let objects =
            [serde_json::json!({"id": "=a", "jobs": {"failed": 2}}), serde_json::json!({"id": "b"})];
        assert_eq!(super::csv_of(&["id", "jobs.failed"], objects, true), "id,jobs.failed\n'=a,2\nb,\n");
    }
}
