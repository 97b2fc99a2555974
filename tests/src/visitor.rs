//! Someone at a site's pages, with no browser: a cookie, and forms.

use bytes::Bytes;
use http::{Request, Response, header::*};

use crate::{host::Http, project::Project};

pub type Fields<'a> = &'a [(&'a str, &'a str)];

pub fn encoded(fields: Fields) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

#[derive(Clone, Default)]
pub struct Visitor {
    pub http: Http,
    pub site: String,
    pub cookie: String,
}

pub struct Answer(pub Response<Bytes>);

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(self.0.body()).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.0.headers().get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn is(&self, status: u16, part: &str) -> &Self {
        assert!(
            self.0.status() == status && self.text().contains(part),
            "{} lacks {part:?}, or is not {status}: {}",
            self.0.status(),
            self.text()
        );
        self
    }

    #[track_caller]
    pub fn leads_to(&self, page: &str) -> &Self {
        assert_eq!(self.is(303, "").header("location"), page);
        self
    }
}

impl Visitor {
    pub fn at(site: &str) -> Self {
        Self { site: site.into(), ..Self::default() }
    }

    /// Logged in to the console with a token.
    pub async fn console(project: &Project, token: &str) -> Self {
        let mut visitor = Self::at(&format!("{}/console/", project.env["MUSTER_API"]));
        visitor.post("login", &[("code", token)]).await.leads_to("./");
        visitor
    }

    /// A new volunteer, whose address is `USER@example.org` and whose password is "long enough".
    pub async fn join(project: &Project, user: &str, name: &str, is_public: bool) -> Self {
        let (mut visitor, email) = (Self::at(project.url()), format!("{user}@example.org"));
        let fields = [
            ("name", name),
            ("email", &email),
            ("password", "long enough"),
            ("terms", "on"),
            ("public", if is_public { "on" } else { "" }),
        ];
        visitor.post("join", &fields).await.leads_to("account");
        visitor
    }

    pub async fn weak_key(&mut self) -> String {
        between(self.get("account").await.text(), "id=\"key\">", "<").into()
    }

    pub async fn account_key(&mut self) -> String {
        between(self.get("settings").await.text(), "<code>", "<").into()
    }

    pub async fn send(&mut self, request: http::request::Builder, body: impl Into<Bytes>) -> Answer {
        let answer = Answer(self.http.send(request.header(COOKIE, &self.cookie), body).await.unwrap());
        if let Some((cookie, _)) = answer.header("set-cookie").split_once(';') {
            self.cookie = cookie.into();
        }
        answer
    }

    pub async fn get(&mut self, page: &str) -> Answer {
        self.send(Request::get(format!("{}{page}", self.site)), "").await
    }

    pub fn form(&self, page: &str) -> http::request::Builder {
        Request::post(format!("{}{page}", self.site)).header(CONTENT_TYPE, "application/x-www-form-urlencoded")
    }

    pub async fn post(&mut self, page: &str, fields: Fields<'_>) -> Answer {
        self.send(self.form(page), encoded(fields)).await
    }
}

#[track_caller]
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let Some((inside, _)) = text.split_once(start).and_then(|(_, rest)| rest.split_once(end)) else {
        panic!("no {start} in {text}")
    };
    inside
}
