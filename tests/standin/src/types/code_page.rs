//! The character sets of varchar.

use std::borrow::Cow;

use encoding_rs::Encoding;

/// The characters from byte 128 up.
const OEM_437: &str = "\
    ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
    └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{A0}";
const OEM_850: &str = "\
    ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜø£Ø×ƒáíóúñÑªº¿®¬½¼¡«»░▒▓│┤ÁÂÀ©╣║╗╝¢¥┐\
    └┴┬├─┼ãÃ╚╔╩╦╠═╬¤ðÐÊËÈıÍÎÏ┘┌█▄¦Ì▀ÓßÔÒõÕµþÞÚÛÙýÝ¯´\u{AD}±‗¾¶§÷¸°¨·¹³²■\u{A0}";

/// By its Windows number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CodePage(pub u16);

enum Codec {
    Library(&'static Encoding),
    /// encoding_rs lacks the DOS code pages.
    UpperHalf(&'static str),
}

impl CodePage {
    pub const LATIN_1: Self = Self(1252);
    pub const UTF_8: Self = Self(65001);

    fn codec(self) -> Codec {
        Codec::Library(match self.0 {
            437 => return Codec::UpperHalf(OEM_437),
            850 => return Codec::UpperHalf(OEM_850),
            932 => encoding_rs::SHIFT_JIS,
            936 => encoding_rs::GBK,
            949 => encoding_rs::EUC_KR,
            950 => encoding_rs::BIG5,
            1250 => encoding_rs::WINDOWS_1250,
            1251 => encoding_rs::WINDOWS_1251,
            1252 => encoding_rs::WINDOWS_1252,
            1253 => encoding_rs::WINDOWS_1253,
            1254 => encoding_rs::WINDOWS_1254,
            65001 => encoding_rs::UTF_8,
            other => unreachable!("no collation has code page {other}"),
        })
    }

    /// `None` if the code page lacks the character.
    pub fn encode(self, c: char) -> Option<Vec<u8>> {
        match self.codec() {
            _ if c.is_ascii() => Some(vec![c as u8]),
            Codec::UpperHalf(upper) => Some(vec![
                128 + upper.chars().position(|known| known == c)? as u8,
            ]),
            Codec::Library(encoding) => {
                let mut buffer = [0; 4];
                let (encoded, _, is_lacking) = encoding.encode(c.encode_utf8(&mut buffer));
                (!is_lacking).then(|| encoded.into_owned())
            }
        }
    }

    /// `None` unless all of `bytes` is valid.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        match self.codec() {
            Codec::Library(encoding) => encoding
                .decode_without_bom_handling_and_without_replacement(bytes)
                .map(Cow::into_owned),
            Codec::UpperHalf(upper) => {
                let character = |&byte: &u8| {
                    byte.checked_sub(128)
                        .map_or(Some(byte.into()), |at| upper.chars().nth(at.into()))
                };
                bytes.iter().map(character).collect()
            }
        }
    }
}
