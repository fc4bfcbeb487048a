//! A document as one HTML page that loads nothing and runs no script.

use super::{Block, Document, is_numeric, pieces};

impl Document {
    pub(crate) fn html(&self) -> String {
        let (language, title, style) = (self.language, escaped(&self.title), include_str!("style.css"));
        let blocks: String = self.blocks.iter().map(|one| block(one) + "\n").collect();
        format!(
            "<!doctype html>\n<html lang=\"{language}\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<main>\n<h1>{title}</h1>\n\
             {blocks}</main>\n</body>\n</html>\n"
        )
    }
}

fn block(block: &Block) -> String {
    match block {
        Block::Heading(title) => {
            let words: Vec<_> =
                title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
            format!("<h2 id=\"{}\">{}</h2>", words.join("-").to_lowercase(), inline(title))
        }
        Block::Paragraph(text) => format!("<p>{}</p>", inline(text)),
        Block::List(items) => {
            format!(
                "<ul>\n{}</ul>",
                items.iter().map(|item| format!("<li>{}</li>\n", inline(item))).collect::<String>()
            )
        }
        Block::Table(rows) => table(rows),
        Block::Code { syntax, text } => {
            format!("<pre tabindex=\"0\"><code class=\"language-{syntax}\">{}</code></pre>", escaped(text))
        }
        Block::Figures(figures) => {
            let figure = |(label, value): &(&str, String)| {
                format!("<div><dt>{label}</dt><dd>{}</dd></div>", inline(value))
            };
            format!("<dl>{}</dl>", figures.iter().map(figure).collect::<String>())
        }
        Block::Chart(chart) => chart.html(),
    }
}

fn table(rows: &[Vec<String>]) -> String {
    let class = |column| if is_numeric(rows, column) { " class=\"number\"" } else { "" };
    let classes: Vec<&str> = (0..rows[0].len()).map(class).collect();
    let line = |tag: &str, row: &[String]| {
        let cells =
            row.iter().zip(&classes).map(|(cell, class)| format!("<{tag}{class}>{}</{tag}>", inline(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let body: String = rows[1..].iter().map(|row| line("td", row)).collect();
    format!(
        "<div class=\"table\"><table>\n<thead>{}</thead>\n<tbody>\n{body}</tbody></table></div>",
        line("th", &rows[0])
    )
}

pub(super) fn inline(text: &str) -> String {
    pieces(text)
        .map(
            |(piece, is_code)| {
                if is_code { format!("<code>{}</code>", escaped(piece)) } else { escaped(piece) }
            },
        )
        .collect()
}

pub(super) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
