"""The words that may reach a database unquoted. Every other word is emitted as a quoted name.

A function belongs here if its result depends on its arguments alone (or the clock, or chance), and it is built into
that engine: a name that is not built in could resolve to someone's stored function.
"""

FUNCTION_NAME = r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)?"


def words(text: str) -> frozenset[str]:
    return frozenset(text.upper().split())


UNITS = words("""
    microsecond millisecond nanosecond second minute hour day week month quarter year decade century millennium
    microseconds milliseconds nanoseconds seconds minutes hours days weeks months quarters years
    epoch dow doy isodow isoyear isoweek julian timezone timezone_hour timezone_minute date time datetime
    dayofweek dayofweekiso dayofmonth dayofyear weekday weekofyear weekiso yearofweek yearofweekiso
    epoch_second epoch_millisecond epoch_microsecond epoch_nanosecond
    year_month day_hour day_minute day_second hour_minute hour_second minute_second
    day_microsecond hour_microsecond minute_microsecond second_microsecond
    yy yyyy qtr mm mon wk dd hh mi ss ms monday tuesday wednesday thursday friday saturday sunday
""")

KEYWORDS = words("""
    select distinct all as from where group by having order asc desc nulls first last limit offset fetch next row rows
    only ties with recursive union intersect except join inner left right full outer cross natural on using lateral
    values and or not in is null true false unknown between like escape exists any some case when then else end
    over partition window range groups unbounded preceding following current exclude no others filter within
    rollup cube grouping sets interval at zone both leading trailing for collate
    current_date current_time current_timestamp
""")

# Calls with keywords among their arguments.
SPECIAL_CALLS = words("cast try_cast safe_cast extract substring trim position overlay")

AGGREGATES = words("""
    count sum avg min max array_agg string_agg bool_and bool_or every bit_and bit_or bit_xor any_value mode
    json_agg jsonb_agg json_object_agg jsonb_object_agg stddev stddev_pop stddev_samp variance var_pop var_samp
    corr covar_pop covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy
    regr_syy percentile_cont percentile_disc range_agg range_intersect_agg
""")

_FUNCTIONS = words("""
    cast count sum avg min max coalesce nullif abs round ceil ceiling floor sign sqrt exp ln log pow power mod
    sin cos tan asin acos atan atan2 lower upper length substr substring trim ltrim rtrim replace concat date
    row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value
""")
_SERVER_FUNCTIONS = _FUNCTIONS | words("""
    extract greatest least left right lpad rpad repeat reverse ascii octet_length md5 cot regexp_replace regexp_substr
    regexp_instr stddev stddev_pop stddev_samp variance var_pop var_samp any_value grouping
""")

POSTGRES_FUNCTIONS = _SERVER_FUNCTIONS | AGGREGATES | words("""
    array row position overlay num_nulls num_nonnulls trunc div cbrt log10 pi degrees radians random width_bucket gcd
    lcm factorial scale trim_scale sinh cosh tanh char_length character_length bit_length btrim chr concat_ws format
    initcap strpos split_part starts_with translate to_hex encode decode sha256 regexp_match regexp_matches
    regexp_count regexp_like regexp_split_to_array regexp_split_to_table string_to_array string_to_table
    now age date_part date_trunc date_bin isfinite justify_days justify_hours justify_interval make_date make_time
    make_timestamp make_timestamptz make_interval timezone to_char to_date to_number to_timestamp clock_timestamp
    statement_timestamp transaction_timestamp daterange tsrange tstzrange int4range int8range numrange isempty
    generate_series generate_subscripts unnest array_length array_lower array_upper array_position array_positions
    array_append array_prepend array_cat array_remove array_replace array_to_string cardinality
    to_json to_jsonb row_to_json array_to_json json_build_object jsonb_build_object json_build_array jsonb_build_array
    json_array_length jsonb_array_length json_typeof jsonb_typeof json_extract_path jsonb_extract_path
    json_extract_path_text jsonb_extract_path_text json_array_elements jsonb_array_elements json_array_elements_text
    jsonb_array_elements_text json_each jsonb_each json_each_text jsonb_each_text json_object_keys jsonb_object_keys
    jsonb_pretty jsonb_strip_nulls jsonb_path_exists jsonb_path_query jsonb_path_query_first jsonb_path_query_array
    asinh acosh atanh sind cosd tand min_scale array_dims array_ndims array_fill trim_array json_strip_nulls
    json_object jsonb_object jsonb_set jsonb_exists lower_inc upper_inc lower_inf upper_inf
    to_tsvector to_tsquery plainto_tsquery websearch_to_tsquery ts_rank phraseto_tsquery ts_rank_cd ts_headline
    setweight cotd asind acosd atand atan2d gen_random_uuid timeofday quote_literal quote_ident
    quote_nullable to_ascii unistr normalize sha224 sha384 sha512 convert_to convert_from bit_count get_bit get_byte
    int2 int4 int8 float4 float8 text bool point range_merge
    jsonb_insert jsonb_path_match jsonb_exists_any jsonb_exists_all host masklen network family pg_size_pretty
""")  # fmt: skip
POSTGRES_TYPES = words("""
    smallint int integer bigint int2 int4 int8 numeric decimal dec real float float4 float8 double money boolean bool
    text varchar char character bpchar date time timetz timestamp timestamptz interval json jsonb uuid bytea bit
    inet cidr daterange tsrange tstzrange int4range int8range numrange nchar varbit tsvector tsquery jsonpath point
""")

SQLITE_FUNCTIONS = _FUNCTIONS | words("""
    total group_concat string_agg ifnull iif instr printf format char unicode hex quote typeof concat_ws octet_length
    time datetime julianday strftime unixepoch timediff trunc log2 log10 pi degrees radians sinh cosh tanh random
    json json_array json_array_length json_extract json_object json_type json_valid json_quote json_group_array
    json_group_object json_each json_tree json_set json_insert json_replace json_remove json_patch asinh acosh atanh
    likely unlikely likelihood soundex unhex if median percentile percentile_cont percentile_disc
""")  # fmt: skip
SQLITE_TYPES = words("""
    int integer smallint bigint unsigned signed real float double numeric decimal number text char character varchar
    nvarchar string blob boolean date time datetime timestamp dec tinyint mediumint int2 int4 int8 int64 float4 float8
    float64 bool nchar clob
""")

MYSQL_FUNCTIONS = _SERVER_FUNCTIONS | words("""
    convert position group_concat std bit_and bit_or bit_xor if ifnull isnull truncate log2 log10 pi degrees radians
    rand conv crc32 sha1 sha2 hex char char_length character_length concat_ws format instr locate mid lcase ucase
    substring_index strcmp field elt find_in_set space soundex regexp_like now sysdate curdate curtime utc_date utc_time
    utc_timestamp time timestamp year quarter month monthname week weekday weekofyear yearweek day dayname dayofmonth
    dayofweek dayofyear hour minute second microsecond last_day date_add date_sub adddate subdate addtime subtime
    datediff timediff timestampadd timestampdiff period_add period_diff date_format time_format str_to_date makedate
    maketime from_days to_days to_seconds from_unixtime unix_timestamp sec_to_time time_to_sec convert_tz
    json_extract json_unquote json_object json_array json_arrayagg json_objectagg json_length json_contains
    json_keys json_value json_search to_base64 from_base64 unhex bin bit_count bit_length ord
    json_type json_valid json_overlaps json_contains_path json_depth json_pretty json_quote json_set json_insert
    json_replace json_remove json_merge_patch json_array_append row insert quote sha oct make_set inet_aton inet_ntoa
    bin_to_uuid uuid_to_bin point st_distance_sphere st_x st_y
""")  # fmt: skip
MYSQL_TYPES = words(
    "signed unsigned decimal float double real char nchar binary date time datetime timestamp year json"
)

_GEOGRAPHY = words("""
    st_distance st_dwithin st_within st_contains st_covers st_coveredby st_intersects st_disjoint st_intersection
    st_union st_union_agg st_difference st_centroid st_buffer st_area st_length st_perimeter st_x st_y st_makeline
    st_makepolygon st_geohash st_astext st_asgeojson st_geogfromtext st_geogfromwkb
""")

BIGQUERY_FUNCTIONS = _SERVER_FUNCTIONS | _GEOGRAPHY | words("""
    safe_cast array struct unnest if ifnull countif logical_and logical_or array_agg array_concat_agg string_agg max_by
    min_by bit_and bit_or bit_xor corr covar_pop covar_samp percentile_cont percentile_disc approx_count_distinct
    approx_quantiles approx_top_count approx_top_sum safe_divide safe_add safe_subtract safe_multiply ieee_divide div
    trunc log10 cbrt rand is_nan is_inf range_bucket sinh cosh tanh char_length character_length byte_length chr format
    initcap instr strpos split starts_with ends_with contains_substr translate soundex edit_distance regexp_contains
    regexp_extract regexp_extract_all farm_fingerprint sha256 to_hex to_base64 string current_datetime time datetime
    timestamp date_add date_sub date_diff date_trunc datetime_add datetime_sub datetime_diff datetime_trunc time_add
    time_sub time_diff time_trunc timestamp_add timestamp_sub timestamp_diff timestamp_trunc last_day format_date
    format_time format_datetime format_timestamp parse_date parse_time parse_datetime parse_timestamp unix_date
    unix_seconds unix_millis unix_micros date_from_unix_date timestamp_seconds timestamp_millis timestamp_micros week
    generate_array generate_date_array generate_timestamp_array array_length array_concat array_reverse array_to_string
    offset safe_offset ordinal safe_ordinal json_extract json_extract_scalar json_extract_array json_query json_value
    json_query_array json_value_array parse_json to_json to_json_string net.host net.reg_domain
    json_extract_string_array json_type st_geogpoint st_geogfromgeojson date_bucket datetime_bucket timestamp_bucket
    normalize unicode from_hex from_base64 sha1 bit_count cosine_distance euclidean_distance int64 float64 bool
    lax_int64 lax_float64 lax_bool lax_string json_object json_array json_keys array_first array_last array_slice
    make_interval justify_days justify_hours justify_interval generate_uuid net.public_suffix
""")  # fmt: skip
BIGQUERY_TYPES = words("""
    int64 int integer smallint bigint float64 numeric decimal bignumeric bigdecimal bool boolean string bytes
    date time datetime timestamp interval json
""")

SNOWFLAKE_FUNCTIONS = _SERVER_FUNCTIONS | _GEOGRAPHY | words("""
    try_cast position iff ifnull nvl nvl2 decode zeroifnull nullifzero equal_null div0 div0null count_if listagg
    array_agg array_unique_agg object_agg median mode max_by min_by booland_agg boolor_agg kurtosis skew corr covar_pop
    covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy
    percentile_cont percentile_disc approx_count_distinct approx_percentile ratio_to_report conditional_true_event
    conditional_change_event trunc truncate square cbrt pi degrees radians random uniform seq4 seq8 width_bucket
    haversine len chr charindex concat_ws contains startswith endswith initcap split split_part strtok translate
    editdistance soundex regexp_like regexp_count regexp_substr_all hash sha2 time sysdate getdate year quarter month
    monthname week weekiso weekofyear day dayname dayofmonth dayofweek dayofweekiso dayofyear hour minute second
    date_part date_trunc dateadd datediff timeadd timediff timestampadd timestampdiff add_months months_between last_day
    next_day previous_day time_slice date_from_parts time_from_parts timestamp_from_parts convert_timezone to_char
    to_varchar to_date to_time to_timestamp to_timestamp_ntz to_timestamp_ltz to_timestamp_tz to_number to_decimal
    to_double to_boolean to_variant to_json try_to_date try_to_timestamp try_to_number try_to_decimal try_to_double
    parse_json try_parse_json get get_path typeof object_construct object_keys array_construct array_size
    array_contains array_distinct array_slice array_to_string flatten split_to_table generator
    try_to_time try_to_boolean try_to_timestamp_ntz try_to_timestamp_ltz try_to_timestamp_tz to_numeric to_array
    array_cat array_append array_compact array_position array_sort array_intersection arrays_overlap array_union_agg
    array_generate_range strtok_to_array json_extract_path_text greatest_ignore_nulls least_ignore_nulls variance_pop
    variance_samp approx_top_k grouping_id yearofweek yearofweekiso jarowinkler_similarity
    bitand bitor bitxor sinh cosh tanh st_makepoint st_point st_geographyfromwkb st_geographyfromwkt to_geography
    object_construct_keep_null array_construct_compact regexp_extract_all datefromparts to_object is_null_value
    uuid_string
""")  # fmt: skip
SNOWFLAKE_TYPES = words("""
    number numeric decimal int integer smallint bigint float double real boolean varchar char character string text
    binary date time datetime timestamp timestamp_ntz timestamp_ltz timestamp_tz variant object array
""")
