package kinds

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"

	"skiff/master/kinds/check"
)

// expressions checks the CEL of one policy or webhook, which shares its variables.
type expressions struct {
	compiler  *plugincel.CompositedCompiler
	hasParams bool
}

// newExpressions reports whether a compiler could be had.
func newExpressions(at check.At, hasParams bool) (expressions, bool) {
	compiler, err := plugincel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	if err != nil {
		at.Add(field.ErrorList{field.InternalError(at.Path(), err)})
	}
	return expressions{compiler, hasParams}, err == nil
}

func (e expressions) scope() plugincel.OptionalVariableDeclarations {
	return plugincel.OptionalVariableDeclarations{HasParams: e.hasParams, HasAuthorizer: true}
}

func (e expressions) compile(at check.At, expression plugincel.ExpressionAccessor, scope plugincel.OptionalVariableDeclarations) {
	if text := expression.GetExpression(); at.NotEmpty(strings.TrimSpace(text)) {
		at.Compiled(text, e.compiler.CompileCELExpression(expression, scope, environment.NewExpressions).Error)
	}
}

// declare checks the variables, and makes them known to later expressions.
func (e expressions) declare(spec check.At, variables []admissionv1.Variable) {
	reserved := strings.Fields("true false null in as break const continue else for function if import let loop package namespace return var void while")
	for i, variable := range variables {
		at := spec.Field("variables").Index(i)
		if name := at.Field("name"); name.NotEmpty(strings.TrimSpace(variable.Name)) &&
			(len(validation.IsCIdentifier(variable.Name)) > 0 || slices.Contains(reserved, variable.Name)) {
			name.Invalid(variable.Name, "must be a valid CEL identifier")
		}
		if at.Field("expression").NotEmpty(strings.TrimSpace(variable.Expression)) {
			result := e.compiler.CompileAndStoreVariable(&validating.Variable{Name: variable.Name, Expression: variable.Expression}, e.scope(), environment.NewExpressions)
			at.Field("expression").Compiled(variable.Expression, result.Error)
		}
	}
}

func validateMatchConditions(parent check.At, conditions []admissionv1.MatchCondition, hasParams bool) {
	list, names := parent.Field("matchConditions"), check.Seen[string]{}
	if len(conditions) == 0 || !list.MaxItems(len(conditions), 64) {
		return
	}
	e, ok := newExpressions(list, hasParams)
	for i := 0; ok && i < len(conditions); i++ {
		at, condition := list.Index(i), conditions[i]
		e.compile(at.Field("expression"), (*matchconditions.MatchCondition)(&condition), e.scope())
		if name := at.Field("name"); name.NotEmpty(condition.Name) {
			name.QualifiedName(condition.Name)
			names.Once(name, condition.Name)
		}
	}
}
