/* The formats of strings. Some patterns leave out rare forms, but all that one matches is valid. */
#include "text/grammar/schema/compiler.h"

#define HEX "[0-9a-fA-F]"
#define BASE64 "[A-Za-z0-9+/]"
#define YEAR "(000[1-9]|00[1-9]\\d|0[1-9]\\d\\d|[1-9]\\d{3})"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                                           \
    "(" YEAR "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"                    \
    "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOURS_MINUTES "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOURS_MINUTES ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOURS_MINUTES ")"
#define COUNT "\\d{1,9}"
#define DURATION_TIME "T(" COUNT "H(" COUNT "M(" COUNT "S)?)?|" COUNT "M(" COUNT "S)?|" COUNT "S)"
#define DURATION_DATE "(" COUNT "Y(" COUNT "M(" COUNT "D)?)?|" COUNT "M(" COUNT "D)?|" COUNT "D)"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define MAILBOX "[\\w!#$%&'*+/=?^`{|}~-]+"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(" GROUP "(:" GROUP "){0," most "})?"
#define UUID(version, variant) HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define URI_CHAR(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX "{2})"
#define URI_PATH "(/" URI_CHAR(":@/") "*)?"
#define URI_END "(\\?" URI_CHAR(":@/?") "*)?(#" URI_CHAR(":@/?") "*)?"
#define AUTHORITY "//(" URI_CHAR(":") "+@)?" URI_CHAR("") "*(:\\d{1,5})?"
#define URI "[a-zA-Z][a-zA-Z0-9+.-]{0,31}:(" AUTHORITY "|/?" URI_CHAR(":@") "+)" URI_PATH URI_END
#define URI_REFERENCE "(" URI "|(" AUTHORITY URI_PATH "|(/?" URI_CHAR("@") "+" URI_PATH "|/)?)" URI_END ")"
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,3}|\\*)?"
#define EMAIL MAILBOX "(\\." MAILBOX ")*@(" LABEL "\\.){1,5}[a-zA-Z]{2,24}"
#define HOSTNAME LABEL "(\\." LABEL "){0,5}"
#define IPV6_GAP(before, after) "|" GROUPS(before) "::" GROUPS(after)
#define IPV6_GAPS IPV6_GAP("0", "5") IPV6_GAP("1", "4") IPV6_GAP("2", "3") IPV6_GAP("3", "2") IPV6_GAP("4", "1")
#define IPV6 GROUP "(:" GROUP "){7}|::" GROUPS("6") IPV6_GAPS IPV6_GAP("5", "0") "|" GROUPS("6") "::"
#define POINTER "(/([^~/]|~[01])*)*"
#define ESCAPE "\\\\[dDsSwWnrt^$\\\\.*+?()[\\]{}|/]"
#define CLASS "\\[\\^?([a-f]-[f-z]|[A-F]-[F-Z]|[01]-[1-9]|[^-^[\\]\\\\]|\\\\-|" ESCAPE ")+\\]"
#define QUANTIFIER "(([*+?]|\\{\\d{1,3},?\\}|\\{([01],[1-9]|\\d,[1-9]\\d{1,2}|[2-5],[5-9])\\})[?]?)?"
#define TERMS(more) "(([^^$\\\\*+?()[\\]{}|]|" ESCAPE "|" CLASS more ")" QUANTIFIER "|[|^$])*"
#define REGEX TERMS("|\\((\\?:)?" TERMS("") "\\)")

#define SCHEME_OUTLINE "^[a-zA-Z][a-zA-Z0-9+.-]*:"
#define UUID_OUTLINE "^[0-9a-fA-F-]{36}$"

static const schema_format FORMATS[] = {
    {"date", "^" DATE "$", "^\\d{4}-\\d\\d-\\d\\d$"},
    {"time", "^" TIME "$", "^\\d\\d:\\d\\d:"},
    {"date-time", "^" DATE "T" TIME "$", "^\\d{4}-\\d\\d-\\d\\d[Tt ]"},
    {"duration", "^P(" DURATION_DATE "(" DURATION_TIME ")?|" DURATION_TIME "|" COUNT "W)$", "^[+-]?P"},
    {"email", "^" EMAIL "$", "@"},
    {"idn-email", "^" EMAIL "$", "@"},
    {"hostname", "^" HOSTNAME "$", "^[^:/@ ]+$"},
    {"idn-hostname", "^" HOSTNAME "$", "^[^:/@ ]+$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$", "^\\d+(\\.\\d+){3}$"},
    {"ipv6", "^(" IPV6 ")$", "^" HEX "*:" HEX "*:"},
    {"uuid", "^" UUID(HEX, HEX) "$", UUID_OUTLINE},
    {"uuid1", "^" UUID("1", "[89abAB]") "$", UUID_OUTLINE},
    {"uuid3", "^" UUID("3", "[89abAB]") "$", UUID_OUTLINE},
    {"uuid4", "^" UUID("4", "[89abAB]") "$", UUID_OUTLINE},
    {"uuid5", "^" UUID("5", "[89abAB]") "$", UUID_OUTLINE},
    {"uuid7", "^" UUID("7", "[89abAB]") "$", UUID_OUTLINE},
    {"uri", "^" URI "$", SCHEME_OUTLINE},
    {"iri", "^" URI "$", SCHEME_OUTLINE},
    {"uri-reference", "^" URI_REFERENCE "$", "^[^ ]*$"},
    {"iri-reference", "^" URI_REFERENCE "$", "^[^ ]*$"},
    {"uri-template", "^([\\w!#$&()*+,./:;=?@[\\]~-]|%" HEX "{2}|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*$", NULL},
    {"json-pointer", "^" POINTER "$", "^(/|$)"},
    {"relative-json-pointer", "^(0|[1-9]\\d{0,8})(#|" POINTER ")$", "^\\d"},
    {"regex", "^" REGEX "$", NULL},
    {"base64", "^(" BASE64 "{4})*(" BASE64 "{2}==|" BASE64 "{3}=)?$", NULL},
    {"binary", NULL, NULL},
    {"password", NULL, NULL},
    {"path", NULL, NULL},
};

const schema_format *cria_schema_format(cria_str name) {
    for (size_t i = 0; i < CRIA_COUNT(FORMATS); i++)
        if (cria_str_is(name, FORMATS[i].name)) return &FORMATS[i];
    return NULL;
}
