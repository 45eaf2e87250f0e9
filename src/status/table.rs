//! Tables, also of names that others have chosen.

use crate::client::harmless;

pub fn table(heading: &[&str], rows: &mut dyn Iterator<Item = Vec<String>>) -> Vec<String> {
    let heading = heading.iter().map(|&cell| cell.to_owned()).collect();
    let rows = rows.map(|row| row.iter().map(|cell| harmless(cell)).collect());
    let rows: Vec<Vec<String>> = std::iter::once(heading).chain(rows).collect();
    let mut lines = vec![String::new(); rows.len()];
    for column in 0..rows[0].len() {
        let length = |row: &Vec<String>| row[column].chars().count();
        let width = rows.iter().map(length).max().unwrap_or_default();
        for (line, row) in lines.iter_mut().zip(&rows) {
            line.push_str(&row[column]);
            if column + 1 < row.len() {
                line.push_str(&" ".repeat(width - length(row) + 2));
            }
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_forge_a_row_or_steer_the_terminal() {
        let names = ["é", "a\nb\x1b[2J\u{202e}\u{9b}"];
        let mut rows = names.into_iter().map(|name| vec![name.to_owned(), "no".to_owned()]);
        assert_eq!(
            super::table(&["NAME", "ADMIN"], &mut rows),
            [
                r"NAME                         ADMIN",
                r"é                            no",
                r"a\nb\u{1b}[2J\u{202e}\u{9b}  no"
            ]
        );
    }
}
