use std::fmt::Write;
use std::io;
use std::path::Path;

use super::*;
use crate::Identity;
use crate::policy::Surroundings;

struct File<'a>(&'a [u8]);

impl Surroundings for File<'_> {
    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.to_vec())
    }
}

fn compile(section: &str, file: &[u8]) -> Result<IdentityPolicy, String> {
    let file = File(file);
    let mut context = Context::new(Path::new(""), &file);
    let section: IdentitySection = toml::from_str(section).unwrap();
    let policy = section.compile(&["free", "starter"], &AddressPolicy::new(None, None), &mut context);
    context.problems.first().map_or(Ok(policy), |problem| Err(problem.message.clone()))
}

fn keys(file: impl AsRef<[u8]>) -> Result<KeyTable, String> {
    compile("attributes = ['kind']\nkeys.file = 'keys.csv'", file.as_ref()).map(|policy| policy.keys)
}

#[test]
fn a_keys_file_reads_the_same_however_it_was_saved() {
    let utf16: Vec<u8> = "\u{feff}id\tkey\tplan\tbilling_day\r\nk1\ts3cret\tstarter\t7\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let hashed =
        format!("id,key_sha256,plan,billing_day\nk1,{},starter,7", hex::encode(key_digest(b"s3cret")));
    let expected = Identity::from_iter([("key", "k1"), ("plan", "starter"), ("billing_day", "7")]);
    for file in [
        b"id,key,plan,billing_day\nk1,s3cret,starter,7\n",
        &b"\xef\xbb\xbfID;Key;Plan;Billing Day;\r\n;;;;\r\nk1;s3cret;Starter;07;\r\n\r\n"[..],
        b"Our keys, 2027\n\nid, key, plan, billing_day, kind\r# a note\rk1 , \"s3cret\" , starter, 7.0",
        b"note,key,id,plan,billing_day\n\"two\nlines\",s3cret,k1,starter,7\nnote,key,id,plan,billing_day\n",
        &utf16,
        hashed.as_bytes(),
    ] {
        let table = keys(file).unwrap();
        assert_eq!(table.identities().len(), 1);
        assert_eq!(table.get(&key_digest(b"s3cret")).unwrap().identity(), &expected);
        assert!(table.get(&key_digest(b"S3cret")).is_none());
    }
}

#[test]
fn faults_in_a_keys_file_name_their_line_and_never_a_key() {
    for (file, expected) in [
        (&b"k1,s3cret\n"[..], "1: no header row has the column `id`"),
        (b"id,token\n", "1: the header has no column `key`"),
        (b"\nid,key,plna\n", "2: the column `plna` nearly spells `plan`"),
        (b"id,key,user_id\n", "1: the column `user_id` nearly spells `user`"),
        (b"id,key,plan,Plan\n", "1: there are two columns `plan`"),
        (b"id,key,revoked\n", "1: the column `revoked` has no effect"),
        (b"id,key,plan\r\n\r\n\r\nk1,s3cret,gold\r\n", "4: the plan \"gold\" is not in the policy"),
        (b"id,key,plan\nk1,free,s3cret-0123456789\n", "2: the plan in this row is not in the policy"),
        (b"id,key\nk1,s3cret\nk1,other\n", "3: this row has the same `id` as line 2"),
        (b"id,key\nk1,s3cret\nk2,s3cret\n", "3: this row has the same key as line 2"),
        (b"id,key\nk1,\n", "2: this row has no key"),
        (b"id,key\n,s3cret\n", "2: this row has no `id`"),
        (b"id,key\nk1,s3cret,x\n", "2: this row has more values"),
        (b"id,key\n#k1,s3cret\n", "2: this row starts with `#`"),
        (b"id,key\nk1,1.23457E+15\n", "2: a spreadsheet has rounded"),
        (b"id,key_sha256\nk1,s3cret\n", "2: `key_sha256` is not 64"),
        (b"id,key,billing_day\nk1,s3cret,32\n", "2: the billing day"),
        (b"id,key,note\nk1,s3cret,\"open\nk2,other,\n", "2: a quote is never closed"),
        (b"id,key,user\nk1,s3cret,J\xfcrgen\n", "2: this is not UTF-8"),
    ] {
        let message = keys(file).unwrap_err();
        assert!(message.starts_with(&format!("keys.csv:{expected}")), "{message}");
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn a_large_keys_file_loads_whole() {
    let mut file = "id,key,plan\n".to_owned();
    for number in 0..20_000 {
        writeln!(file, "k{number},key-{number},free").unwrap();
    }
    let table = keys(file).unwrap();
    assert_eq!(table.identities().len(), 20_000);
    assert_eq!(table.get(&key_digest(b"key-19999")).unwrap().identity().get("key"), Some("k19999"));
}

#[test]
fn claims_declare_attributes_and_secrets_stay_hidden() {
    let policy = compile("[sessions]\nsecret = 's3cret'\nclaims = { team = 'org.id' }", b"").unwrap();
    assert_eq!(policy.verified.last(), Some(&Attribute::named("team")));
    assert!(!format!("{policy:?}").contains("s3cret"));
    assert!(policy.sessions.unwrap().claims.contains(&(Attribute::User, "sub".into())));
}

#[test]
fn unsafe_or_unclear_sections_are_refused() {
    for (section, expected) in [
        ("attributes = ['ip']", "`ip` is built in"),
        ("attributes = ['Cost Centre']", "not an attribute name"),
        ("[sessions]", "exactly one of"),
        ("sessions = { secret = 'a', jwks_url = 'https://example.org' }", "exactly one of"),
        ("sessions = { secret = '' }", "the secret is empty"),
        ("sessions = { secret = '-----BEGIN PUBLIC KEY-----' }", "this is a PEM key"),
        ("sessions = { public_key = '-----BEGIN PRIVATE KEY-----' }", "not a public key"),
        ("sessions = { secret = 'a', algorithm = 'none' }", "no algorithm for this kind"),
        (
            "sessions = { jwks_url = 'https://example.org', algorithm = 'HS256' }",
            "no algorithm for this kind",
        ),
        ("sessions = { secret = 'a', claims = { usr = 'sub' } }", "nearly spells the attribute `user`"),
        ("sessions = { secret = 'a', cookie = 'a=b' }", "not the name of a cookie"),
        ("lookup = { url = 'localhost:3000' }", "not a URL"),
        ("headers = { user = 'Remote-User' }", "only from a trusted proxy"),
    ] {
        let message = compile(section, b"").unwrap_err();
        assert!(message.contains(expected), "{section}: {message}");
    }
}

#[test]
fn values_that_look_alike_are_alike() {
    let table = keys("id,key,user,kind\nk1,s3cret,Zoe\u{308}\u{a0}M,ａｐｉ").unwrap();
    let expected = Identity::from_iter([("key", "k1"), ("user", "Zoë M"), ("kind", "api")]);
    assert_eq!(table.identities().next(), Some(&expected));
    assert!(keys("id,key,user\nk1,s3cret,u1\0").unwrap_err().contains("control character"));
}

#[test]
fn a_value_in_another_case_than_a_limit_names_is_an_error() {
    let policy = "identity = { attributes = ['kind'], keys.file = 'keys.csv' }
        limits.a = { concurrent = 1, when = { kind = 'api' } }";
    let parse = |file: &[u8]| crate::Policy::parse(policy, Path::new("pegel.toml"), &File(file));
    assert!(parse(b"id,key,kind\nk1,a,api\nk2,b,web").is_ok());
    let report = parse(b"id,key,kind\nk1,a,api\nk2,b,API").unwrap_err().to_string();
    assert!(report.contains("the key `k2` has the kind \"API\""), "{report}");
}
