//! CSV as spreadsheets save it: with commas, semicolons or tabs, and quotes around what needs them.

/// Each row has its number, as the spreadsheet shows it. Empty ones are left out.
pub fn rows(text: &str) -> Result<Vec<(usize, Vec<String>)>, String> {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    let declared = first.trim_matches('"').strip_prefix("sep=").and_then(|it| it.chars().next());
    let text = if declared.is_some() { rest } else { text };
    let has_name = |line: &&str| {
        line.split(|it: char| !it.is_alphanumeric()).any(|it| it.eq_ignore_ascii_case(super::NAME))
    };
    let heading = text.lines().find(has_name).unwrap_or_default();
    let unquoted: String = heading.split('"').step_by(2).collect();
    let likeliest = ['\t', ';', ','].into_iter().max_by_key(|&it| unquoted.matches(it).count());
    let separator = declared.or(likeliest).unwrap_or(',');

    let (mut rows, mut cells, mut cell) = (Vec::new(), Vec::new(), String::new());
    let (mut number, mut is_quoted) = (1, false);
    let mut characters = text.chars().chain(['\n']).peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => cell.push('"'),
            '"' if is_quoted || cell.trim().is_empty() => is_quoted = !is_quoted,
            _ if is_quoted || character != separator && character != '\n' => cell.push(character),
            _ => {
                cells.push(std::mem::take(&mut cell).trim().to_owned());
                if character == '\n' {
                    let cells = std::mem::take(&mut cells);
                    rows.extend(cells.iter().any(|it| !it.is_empty()).then_some((number, cells)));
                    number += 1;
                }
            }
        }
    }
    if is_quoted {
        Err(format!("row {number}: a quote is never closed; close it"))
    } else {
        Ok(rows)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_dialect_gives_the_same_cells() {
        for text in [
            "name,town\n\na,\"x, \"\"y\"\"; z\"\n,\n",
            "name;town\n;\na;\"x, \"\"y\"\"; z\"",
            "sep=|\n\"name\"|\"town\"\n\n a |x, \"y\"; z\n",
            "name\ttown\n\na\tx, \"y\"; z\n",
        ] {
            let rows = super::rows(text).unwrap();
            assert_eq!(
                rows,
                [(1, ["name", "town"]), (3, ["a", "x, \"y\"; z"])]
                    .map(|(n, it)| (n, it.map(String::from).to_vec())),
                "{text}"
            );
        }
        assert!(super::rows("name\na\n\"b\nc").unwrap_err().starts_with("row 3"));
    }
}
