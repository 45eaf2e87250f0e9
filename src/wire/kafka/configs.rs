//! Messages that read and change the settings of topics and brokers.

use super::{ErrorCode, ErrorMessage, messages};

messages! {
    struct DescribeConfigsRequest<'a> {
        resources: Vec<DescribeConfigsResource<'a>>,
        include_synonyms: bool [1..],
        include_documentation: bool [3..],
    }

    struct DescribeConfigsResource<'a> {
        /// 2 for a topic, 4 for a broker.
        resource_type: i8,
        resource_name: &'a str,
        /// `None` asks for all.
        configuration_keys: Option<Vec<&'a str>>,
    }

    struct DescribeConfigsResponse<'a> {
        throttle_time_ms: i32,
        results: Vec<DescribeConfigsResult<'a>>,
    }

    struct DescribeConfigsResult<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        resource_type: i8,
        resource_name: &'a str,
        configs: Vec<DescribedConfig<'a>>,
    }

    struct DescribedConfig<'a> {
        name: &'a str,
        value: Option<&'a str>,
        read_only: bool,
        is_default: bool [0],
        /// 1 if set on the topic, 4 in the broker's own settings, 5 for a default.
        config_source: i8 [1..] = -1,
        is_sensitive: bool,
        synonyms: Vec<DescribeConfigsSynonym<'a>> [1..],
        config_type: i8 [3..],
        documentation: Option<&'a str> [3..],
    }

    struct DescribeConfigsSynonym<'a> {
        name: &'a str,
        value: Option<&'a str>,
        source: i8,
    }
}

messages! {
    struct AlterConfigsRequest<'a> {
        resources: Vec<AlterConfigsResource<'a>>,
        validate_only: bool,
    }

    struct AlterConfigsResource<'a> {
        resource_type: i8,
        resource_name: &'a str,
        configs: Vec<ConfigEntry<'a>>,
    }

    struct ConfigEntry<'a> {
        name: &'a str,
        value: Option<&'a str>,
    }

    struct AlterConfigsResponse<'a> {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse<'a>>,
    }

    struct AlterConfigsResourceResponse<'a> {
        error_code: ErrorCode,
        error_message: ErrorMessage<'a>,
        resource_type: i8,
        resource_name: &'a str,
    }
}

messages! {
    struct IncrementalAlterConfigsRequest<'a> {
        resources: Vec<IncrementalAlterConfigsResource<'a>>,
        validate_only: bool,
    }

    struct IncrementalAlterConfigsResource<'a> {
        resource_type: i8,
        resource_name: &'a str,
        configs: Vec<ConfigChange<'a>>,
    }

    struct ConfigChange<'a> {
        name: &'a str,
        /// 0 sets, 1 deletes, 2 appends to a list, 3 subtracts from one.
        config_operation: i8,
        value: Option<&'a str>,
    }

    struct IncrementalAlterConfigsResponse<'a> {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse<'a>>,
    }
}
