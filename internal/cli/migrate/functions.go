package migrate

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/stint-run/stint/internal/storage/disk"
)

// functions returns the Terraform functions that tasks are likely to use. Relative paths start from dir.
func functions(dir string) map[string]function.Function {
	read := func(name string) (string, error) {
		data, err := disk.ReadAtMost(inFolder(dir, name), maxFileBytes+1)
		if len(data) > maxFileBytes {
			return "", fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFileBytes>>20)
		}
		return string(data), err
	}
	encode := func(text string) (string, error) { return base64.StdEncoding.EncodeToString([]byte(text)), nil }
	all := map[string]function.Function{
		"file": ofText(read), "base64encode": ofText(encode),
		"abspath": ofText(func(name string) (string, error) { return filepath.Abs(inFolder(dir, name)) }),
		"filebase64": ofText(func(name string) (string, error) {
			text, err := read(name)
			return base64.StdEncoding.EncodeToString([]byte(text)), err
		}),
		"base64decode": ofText(func(text string) (string, error) {
			data, err := base64.StdEncoding.DecodeString(text)
			return string(data), err
		}),
		"chomp": stdlib.ChompFunc, "coalesce": stdlib.CoalesceFunc, "concat": stdlib.ConcatFunc,
		"contains": stdlib.ContainsFunc,
		"element":  stdlib.ElementFunc, "flatten": stdlib.FlattenFunc, "format": stdlib.FormatFunc,
		"indent": stdlib.IndentFunc,
		"join":   stdlib.JoinFunc, "jsondecode": stdlib.JSONDecodeFunc, "jsonencode": stdlib.JSONEncodeFunc,
		"keys":   stdlib.KeysFunc,
		"length": stdlib.LengthFunc, "lookup": stdlib.LookupFunc, "lower": stdlib.LowerFunc, "max": stdlib.MaxFunc,
		"merge": stdlib.MergeFunc,
		"min":   stdlib.MinFunc, "range": stdlib.RangeFunc, "split": stdlib.SplitFunc, "substr": stdlib.SubstrFunc,
		"trimspace": stdlib.TrimSpaceFunc, "upper": stdlib.UpperFunc, "values": stdlib.ValuesFunc,
		"try":      tryfunc.TryFunc,
		"tonumber": stdlib.MakeToFunc(cty.Number), "tostring": stdlib.MakeToFunc(cty.String),
		"toset": stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)),
		"tomap": stdlib.MakeToFunc(cty.Map(cty.DynamicPseudoType)),
	}
	inTemplates := maps.Clone(all) // so that no template includes itself
	all["templatefile"] = function.New(&function.Spec{
		Params: []function.Parameter{{Type: cty.String}, {Type: cty.DynamicPseudoType}},
		Type:   function.StaticReturnType(cty.DynamicPseudoType),
		Impl: func(args []cty.Value, _ cty.Type) (value cty.Value, err error) {
			text, err := read(args[0].AsString())
			if err != nil {
				return value, err
			}
			template, problems := hclsyntax.ParseTemplate([]byte(text), args[0].AsString(), hcl.InitialPos)
			if !problems.HasErrors() {
				value, problems = template.Value(&hcl.EvalContext{
					Variables: args[1].AsValueMap(), Functions: inTemplates,
				})
			}
			return value, errors.Join(problems.Errs()...)
		},
	})
	return all
}

func inFolder(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

func ofText(do func(string) (string, error)) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Type: cty.String}}, Type: function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			text, err := do(args[0].AsString())
			if err == nil && !utf8.ValidString(text) {
				err = errors.New("the result is not UTF-8 text")
			}
			return cty.StringVal(text), err
		},
	})
}
