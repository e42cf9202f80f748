//! LIKE.

use super::Collation;

enum Piece {
    AnyText,
    /// One character inside these ranges, or outside them if negated.
    Character {
        ranges: Vec<(char, char)>,
        negated: bool,
    },
}

fn parse(pattern: &str, escape: Option<char>) -> Vec<Piece> {
    let only = |c| Piece::Character {
        ranges: vec![(c, c)],
        negated: false,
    };
    let (mut pieces, mut characters) = (Vec::new(), pattern.chars().peekable());
    while let Some(c) = characters.next() {
        pieces.push(match c {
            _ if Some(c) == escape => only(characters.next().unwrap_or(c)),
            '%' => Piece::AnyText,
            '_' => Piece::Character {
                ranges: Vec::new(),
                negated: true,
            },
            '[' => {
                let (negated, mut ranges) = (characters.next_if_eq(&'^').is_some(), Vec::new());
                while let Some(low) = characters.next().filter(|&c| c != ']') {
                    let high = characters.next_if_eq(&'-').and_then(|_| characters.next());
                    ranges.push((low, high.unwrap_or(low)));
                }
                Piece::Character { ranges, negated }
            }
            _ => only(c),
        });
    }
    pieces
}

pub fn matches(text: &str, pattern: &str, escape: Option<char>, collation: Collation) -> bool {
    let at_most = |a: char, b: char| {
        collation
            .compare(a.encode_utf8(&mut [0; 4]), b.encode_utf8(&mut [0; 4]), true)
            .is_le()
    };
    let text: Vec<char> = text.chars().collect();
    // Which lengths of the text the pieces so far can have used.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    for piece in parse(pattern, escape) {
        match piece {
            Piece::AnyText => (1..reached.len()).for_each(|at| reached[at] |= reached[at - 1]),
            Piece::Character { ranges, negated } => {
                for (at, &c) in text.iter().enumerate().rev() {
                    reached[at + 1] = reached[at]
                        && ranges
                            .iter()
                            .any(|&(low, high)| at_most(low, c) && at_most(c, high))
                            != negated;
                }
                reached[0] = false;
            }
        }
    }
    let padding = text.iter().rev().take_while(|&&c| c == ' ').count();
    reached[text.len() - padding..].contains(&true)
}
