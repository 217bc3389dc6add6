package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/gocty"
)

func (m *module) readVariables(blocks hclsyntax.Blocks, given map[string]string) error {
	set := hclsyntax.Attributes{}
	for _, body := range slices.Concat(m.others("", "terraform.tfvars"), m.others("", "*.auto.tfvars")) {
		maps.Copy(set, body.Attributes)
	}
	values := map[string]cty.Value{}
	for _, block := range blocks {
		if block.Type != "variable" || len(block.Labels) != 1 {
			continue
		}
		name := block.Labels[0]
		text, isGiven := given[name]
		if !isGiven && set[name] == nil {
			text, isGiven = os.LookupEnv("TF_VAR_" + name)
		}
		if flag := block.Body.Attributes["sensitive"]; flag != nil {
			marked, _ := flag.Expr.Value(nil) // Terraform takes only a literal
			m.sensitive["var."+name] = marked.RawEquals(cty.True)
		}
		value, err := variable(block.Body, cmp.Or(set[name], block.Body.Attributes["default"]), name, text, isGiven)
		values[name] = value
		if err != nil {
			values[name] = cty.DynamicVal
			m.unknown["var."+name] = fmt.Sprintf("var.%s: %v", name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if _, declared := values[name]; !declared {
			return fmt.Errorf("--var %s: no such variable is declared", name)
		}
	}
	m.scope.Variables["var"] = cty.ObjectVal(values)
	return nil
}

func variable(
	body *hclsyntax.Body, set *hclsyntax.Attribute, name, text string, isGiven bool,
) (value cty.Value, err error) {
	wanted := cty.DynamicPseudoType
	var defaults *typeexpr.Defaults
	var problems hcl.Diagnostics
	if declared := body.Attributes["type"]; declared != nil {
		wanted, defaults, problems = typeexpr.TypeConstraintWithDefaults(declared.Expr)
	}
	switch {
	case problems.HasErrors():
	case isGiven && (wanted.IsPrimitiveType() || wanted == cty.DynamicPseudoType):
		value = cty.StringVal(text)
	case isGiven:
		var expression hclsyntax.Expression
		expression, problems = hclsyntax.ParseExpression([]byte(text), "--var", hcl.InitialPos)
		if !problems.HasErrors() {
			value, problems = expression.Value(nil)
		}
	case set == nil:
		return value, fmt.Errorf("it has no default; give it with --var %s=VALUE", name)
	default:
		value, problems = set.Expr.Value(nil)
	}
	if problems.HasErrors() {
		return value, problems
	}
	if defaults != nil {
		value = defaults.Apply(value)
	}
	return convert.Convert(value, wanted)
}

// readLocals evaluates each local after the locals that it refers to.
func (m *module) readLocals(blocks hclsyntax.Blocks) {
	all, values := hclsyntax.Attributes{}, map[string]cty.Value{}
	for _, block := range blocks {
		if block.Type == "locals" {
			maps.Copy(all, block.Body.Attributes)
		}
	}
	var read func(name string)
	read = func(name string) {
		if _, begun := values[name]; begun || all[name] == nil {
			return
		}
		values[name] = cty.DynamicVal
		m.unknown["local."+name] = "local." + name + " refers to itself"
		used := map[string]cty.Value{}
		for _, reference := range references(all[name].Expr) {
			if other, isLocal := strings.CutPrefix(reference, "local."); isLocal && all[other] != nil {
				read(other)
				used[other] = values[other]
			}
		}
		scope := m.scope.NewChild()
		scope.Variables = map[string]cty.Value{"local": cty.ObjectVal(used)}
		if value, err := m.evaluate(all[name].Expr, scope); err != nil {
			m.unknown["local."+name] = err.Error()
		} else {
			values[name] = value
			delete(m.unknown, "local."+name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		read(name)
	}
	m.scope.Variables["local"] = cty.ObjectVal(values)
}

// references returns the first two parts of each reference in an expression, such as var.size.
func references(expression hcl.Expression) (names []string) {
	for _, traversal := range expression.Variables() {
		name := traversal.RootName()
		if len(traversal) > 1 {
			if step, ok := traversal[1].(hcl.TraverseAttr); ok {
				name += "." + step.Name
			}
		}
		names = append(names, name)
	}
	return names
}

// evaluate returns a value that is wholly known, or why there is none.
func (m *module) evaluate(expression hcl.Expression, scope *hcl.EvalContext) (cty.Value, error) {
	value, problems := expression.Value(scope)
	if !problems.HasErrors() && value.IsWhollyKnown() {
		return value, nil
	}
	for _, reference := range references(expression) {
		if root, _, _ := strings.Cut(reference, "."); m.unknown[reference] != "" {
			return value, errors.New(m.unknown[reference])
		} else if !slices.Contains([]string{"var", "local", "path", "count", "each"}, root) {
			return value, fmt.Errorf("it refers to %s, which only Terraform can know", reference)
		}
	}
	if problems.HasErrors() {
		return value, errors.New(problems[0].Detail)
	}
	return value, errors.New("its value is not known")
}

// into converts a value as Terraform would for an attribute of the target's type.
func into[T any](value cty.Value, target *T) error {
	wanted, err := gocty.ImpliedType(*target)
	if err == nil {
		value, err = convert.Convert(value, wanted)
	}
	if err != nil {
		return err
	}
	return gocty.FromCtyValue(value, target)
}
